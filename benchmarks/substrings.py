"""`python -m benchmarks.substrings INDEX...`: what selecting and matching substrings cost."""

import itertools
import resource
import time

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus
from nbmilter.classifiers.comparison.substrings import SubstringMatcher, searchable_text, select
from nbmilter.config.schema import SUBSTRING_SETS, SubstringSettings
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message

_CHARACTERS = 10_000_000
_MESSAGES_MATCHED = 2000


@benchmark_command
def main(corpora: list[Corpus]) -> None:
    """Select substrings from the first ten million characters of the corpora, and match them."""
    documents, texts, characters = [], [], 0
    for entry in itertools.chain.from_iterable(corpus.entries for corpus in corpora):
        documents.append(read_message(entry.path.read_bytes(), Site()).document)
        texts.append(searchable_text(documents[-1]))
        characters += len(texts[-1])
        if characters >= _CHARACTERS:
            break
    matched = documents[:: max(1, len(documents) // _MESSAGES_MATCHED)]

    columns = {}
    for method in SUBSTRING_SETS:
        started = time.process_time()
        substrings = select(texts, [method], SubstringSettings())
        selecting = time.process_time() - started
        matcher = SubstringMatcher(substrings)
        started = time.process_time()
        for document in matched:
            matcher.count(searchable_text(document))
        matching = (time.process_time() - started) / len(matched)
        columns[method] = {
            "Substrings selected": f"{len(substrings):,}",
            "Selection, CPU": f"{selecting:.1f} s",
            "Matching, CPU a message": report.milliseconds(matching),
        }
    report.print_hardware()
    report.print_columns(f"{characters:,} characters of {len(texts):,} messages", "", columns)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"Peak memory of the whole process: {report.megabytes(peak)}.")


if __name__ == "__main__":
    main()
