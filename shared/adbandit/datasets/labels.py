"""Which values of the label column mean a click."""

import re
from collections import Counter

from adbandit.datasets.cells import NUMBERS, Shape, shape_of
from adbandit.datasets.profile import Profile
from adbandit.datasets.source import FileError

LABEL_NAMES = ("click", "clicked", "is_click", "is_clicked", "label", "clicks", "target", "y")
_YES = {"1", "true", "yes", "y", "t", "click", "clicked"}
FLAG_NAMES = "((is|was|did|got|ad)_?)?click(ed)?(_flag)?"
CLICKS_NAMES = r"(n_|num_|total_|ad_|sum_|metrics\.)?clicks(_total|_sum)?|clicks?_(count|cnt)"
YES = "|".join(sorted(_YES))
"""As a pattern."""
_NO = {"0", "-1", "false", "no", "n", "f"}


def _word(cell: str) -> str:
    if shape_of(cell) in (Shape.MISSING, Shape.BLANK):
        return ""
    return re.sub(r"(?<=\d)[.,]00?$", "", cell.strip()).casefold().rstrip(".")


def is_usual(cell: str) -> bool:
    return _word(cell) in _YES or _word(cell) in _NO


def _words(column: Profile) -> Counter[str]:
    words: Counter[str] = Counter()
    for cell, count in column.values.items():
        words[_word(cell)] += count
    return words


def label_likeness(column: Profile) -> int:
    """2 for a column of 0/1, true/false or yes/no; 1 for any other two values; else 0."""
    words = _words(column)
    if column.many:
        return 0
    usual = sum(count for word, count in words.items() if is_usual(word))
    if usual > 0.9 * words.total():  # a stray cell is then reported with its line
        return 2
    return int(len(words) == 2 and "" not in words)


def counts_clicks(column: Profile) -> bool:
    """Its cells could say how often a row was clicked: numbers, yes or no, and blanks."""
    words = _words(column).keys() - {""}
    numbers = column.count(*NUMBERS, Shape.QUOTED, Shape.MISSING, Shape.BLANK)
    return bool(words) and (numbers == column.shapes.total() or all(map(is_usual, words)))


def is_flag(column: Profile) -> bool:
    """0/1 and the like, or 1 and blank."""
    words = _words(column).keys() - {""}
    return bool(words) and not column.many and all(map(is_usual, words))


def read_labels(column: Profile, click_value: str | None, warnings: list[str]) -> list[str]:
    """The cells that mean a click. It adds any guess to `warnings`."""
    words = _words(column)
    given = _YES if click_value is None else {_word(click_value)}
    if "" in words and len(words) == 2 and given & words.keys() and not column.many:
        cause = f"a blank is taken as no click ({words['']:,} rows)"
        warnings.append(f"column {column.name!r}: {cause}")
        return [cell for cell in column.values if _word(cell)]
    _check(column, words, click_value is not None)
    if click_value is not None:
        yes = {_word(click_value)}
        if not yes & words.keys():
            found = ", ".join(map(repr, words))
            raise FileError(f"--click-value: {column.name!r} holds {found}, not {click_value!r}")
    elif all(map(is_usual, words)) and words.keys() != {"0", "-1"}:
        yes = _YES
    elif len(words) == 2:
        rarer = min(words, key=lambda word: (word not in _YES - {"1"}, words[word], word))
        spelt = next(str(cell).strip() for cell in column.values if _word(cell) == rarer)
        yes = {rarer}
        warnings.append(
            f"{spelt!r} in column {column.name!r} is taken as a click "
            f"({words[rarer] / words.total():.1%} of rows); --click-value says otherwise"
        )
    else:
        raise FileError(f"the label {column.name!r} has one value only, {next(iter(words))!r}")
    return [cell for cell in column.values if _word(cell) in yes]


def _check(column: Profile, words: Counter[str], explained: bool) -> None:
    """Refuse a missing label or a stray value, at the first line that has one."""
    common = [word for word, _ in words.most_common() if word][:2]
    # 1/2 and click/view are pairs, but a word among zeros is a stray.
    pair = explained or all(map(str.isdigit, common)) or not {"0", "1"} & set(common)
    usual = any(map(is_usual, common)) and (len(words.keys() - {""}) > 2 or not pair)
    for cell, place in column.places.items():
        word = _word(cell)
        if not word:
            raise FileError(f"{place}: the label is missing; give it or remove the row")
        if not is_usual(word) if usual else word not in common:
            raise FileError(
                f"{place}: {str(cell).strip()!r} is no label; "
                "a label has two values, such as 0/1, true/false or yes/no"
                + "; if it counts clicks, name the impressions with --impressions"
                * word.isdigit()
            )
    if column.many:
        raise FileError(f"column {column.name!r} has too many values to be the label")
