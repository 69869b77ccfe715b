import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.message.document import Site
from nbmilter.reading.disguise import CAPITALS, FILLERS, LOOKALIKES, MARKS, as_seen
from nbmilter.reading.reader import read_message


def seen(text):
    return as_seen([text], 8000)


@pytest.mark.parametrize(
    ("disguised", "plain", "evidence"),
    [
        ("ᴄᴏɴғɪʀᴍ ʏᴏᴜʀ ᴡᴀʟʟᴇᴛ ɪɴ ᴀ ǫᴜɪᴄᴋ ꜱᴛᴇᴘ", "confirm your wallet in a quick step", CAPITALS),
        ("Pᴀʏᴘᴀʟ ʙɪʟʟ", "Paypal bill", CAPITALS),
        ("ʜɪɢʜ yield", "high yield", CAPITALS),
        ("🅵🆁🅴🅴 🅖🅘🅕🅣", "free gift", CAPITALS),
        ("Pɑypɑl loɡin", "Paypal login", CAPITALS),
        ("Vеrifу уоur ассоunt tо рау а fее", "Verify your account to pay a fee", LOOKALIKES),
        ("ВІТСОІN Міcrosoft", "BITCOIN Microsoft", LOOKALIKES),
        ("Micrοsοft ΑΜΑΖΟN inνoice", "Microsoft AMAZON invoice", LOOKALIKES),
        ("accoսոt Ꭺpple ꓑayꓑal", "account Apple PayPal", LOOKALIKES),
        ("banк accounт", "bank account", LOOKALIKES),
        ("sécurіté", "sécurité", LOOKALIKES),
        ("Вaш aккaунт зaблoкиpoвaн", "Ваш аккаунт заблокирован", LOOKALIKES),
        ("раsswоrd: хорошо, сор", "password: хорошо, сор", LOOKALIKES),
        ("Please рay this invoice. Спасибо", "Please pay this invoice. Спасибо", LOOKALIKES),
        ("f̶r̶e̶e̶ ̶g̶i̶f̶t̶ ̶5̶", "free gift 5", MARKS),
        ("vi\u0e31agra pi\u0951lls lo\u20d2an", "viagra pills loan", MARKS),
        ("pr\u0316\u0317\u0318ize", "prize", MARKS),
        ("ски\u064bдка", "скидка", MARKS),
        ("pa\u034fss\ufe0fwo\U000e0100rd", "password", FILLERS),
        ("pa\u200bss\u2060word", "password", FILLERS),
        ("claim\u3164your\u2800prize", "claim your prize", FILLERS),
        ("f\u3164r\u3164e\u3164e gift", "free gift", FILLERS),
    ],
)
def test_a_disguise_is_undone_and_named(disguised, plain, evidence):
    assert seen(disguised) == (plain, [evidence])


def test_disguises_may_be_combined():
    assert seen("ᴡᴀ\u064bʟʟᴇᴛ ра\u05acss") == ("wallet pass", [CAPITALS, LOOKALIKES, MARKS])


@pytest.mark.parametrize(
    "text",
    [
        "Хорошо, сор и роса у реки. За\u0301мок на горе.",
        "Отправь SMSку с iPhoneом и PDFа, Wi-Fi роутер",
        "Καλημέρα, το ΚΑΤΙ είναι εδώ",
        "TNFα and NF-κB, 5 μm, 10 kΩ, Δt, ΔΔCt, Aβ42, IFNγ, Hα",
        "Շնորհակալություն, օր",
        "Tiếng Việt rất đẹp",
        "Ẹ káàárọ\u0300, ṣé dáadáa ni? Ọ\u0300rẹ\u0301",
        "Diyarbakır ışık İstanbul",
        "Eʋegbe ɖeka ɣe, ƙasa, tɛ\u0301",
        "/ˈɪŋɡlɪʃ/ and /bɪt/",
        "مَرْحَبًا بِكُمْ PDFمَلَف",
        "שָׁלוֹם עולם",
        "नमस्ते दुनिया, emailको",
        "สวัสดีครับ iPhoneรุ่นใหม่ที่Apple",
        "iPhoneを買った。안녕하세요 PDF文件",
        "Press 1\u20e3 ( ͡° ͜ʖ ͡°) 🅰 👍🏽",
        "Қазақстан ғана",
    ],
)
def test_real_words_stay_as_they_are(text):
    assert seen(text) == (unicodedata.normalize("NFKC", text), [])


def test_real_words_stay_beside_a_disguise():
    real = "Спасибо, хорошо. नमस्ते مَرْحَبًا Ọ\u0300rẹ\u0301 Καλημέρα Tiếng Việt"
    assert seen(f"раsswоrd {real}").text == f"password {real}"


def test_every_filler_and_selector_in_unicode_is_blank():
    names = (
        "HANGUL FILLER",
        "SEONG FILLER",
        "VARIATION SELECTOR",
        "PATTERN BLANK",
        "GRAPHEME JOINER",
    )
    every = [(c, unicodedata.name(c, "")) for c in map(chr, range(sys.maxunicode + 1))]
    assert (
        seen("".join(c for c, name in every if name and any(map(name.__contains__, names)))).text
        == ""
    )


def test_a_disguised_subject_is_read_plainly_and_leaves_evidence():
    document = read_message(
        "Subject: [SPAM] Yоur ᴘʀɪᴢᴇ\n\nHi".encode(), Site((), "[SPAM]")
    ).document
    assert (document.subject, document.parts) == ("Your prize", f"{CAPITALS} {LOOKALIKES}")


def test_a_lookalike_host_is_not_taken_for_the_real_one():
    assert read_message("\nhttps://bаnk.example".encode(), Site()).document.links == "bаnk.example"


@given(st.text("aZé оШοᴀɪғ\u0301\u0316\u064b\u093e\u3164\u200bम1\n\ud800"))
def test_any_text_gives_one_tidy_line(text):
    line = seen(text).text
    assert line == " ".join(line.split())
    assert len(line.encode()) >= len(line)
