from nbmilter.classifiers.comparison.gaussian import MEASUREMENTS, measure
from nbmilter.message.document import Document


def test_measurements_describe_the_message():
    document = Document(
        headers="To: a@example.org, b@example.org\nCc: c@example.org\nReply-To: d@example.net",
        received="from a by b\nfrom c by d",
        text="WIN $5 now",
        html="<p><b></b>",
        links="example.net/a example.net/b",
    )
    described = {(m.field, m.describe(document)) for m in MEASUREMENTS}
    assert described >= {
        ("headers", "3 fields"),
        ("headers", "3 recipients"),
        ("received", "2 hops"),
        ("text", "30% capitals"),
        ("text", "10% digits"),
        ("text", "1 currency signs"),
        ("html", "50% markup"),
        ("links", "2 links"),
    }


def test_an_empty_message_measures_zero():
    assert measure(Document()).tolist() == [0] * len(MEASUREMENTS)
