"""What the labels of rows and columns show: their common pattern, and a few known words.

Roles follow from structure wherever that can decide. The words settle only what it cannot: which
axis holds the jobs, and whether small numbers are ids, priorities or times.
"""

import collections
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

Axis = Literal["jobs", "machines"]

_AXIS_WORDS: dict[Axis, re.Pattern[str]] = {
    "jobs": re.compile(
        r"j|(job|task|order|part|product|item|sku|auftrag|produkt|commande|tache|produit|pedido"
        r"|trabajo|tarea|producto|tarefa|lavoro|ordine|zlecenie|zadanie|заказ|деталь|работа)[se]?"
        r"|作业|工件|订单|ジョブ|製品|작업"
    ),
    "machines": re.compile(
        r"m|mc|(machine|stage|station|workstation|workcenter|resource|maschine|maquina|macchina"
        r"|maszyna|makine|mesin|stroj|станок|машина)[sn]?|机器|设备|機械|設備|기계"
    ),
}
_ID_WORDS = re.compile(r"id|no|nr|num|number|name|index|code")
_SUMMARY_WORDS = re.compile(r"(sub)?totals?|sum|average|mean")
_ATTRIBUTE_WORDS = re.compile(
    r"due|duedate|deadline|release|weight|priorit\w+|prio|price|cost"
    r"|qty|quanti\w+|(liefer)?termin|frist|menge|anzahl|gewicht|prioridade?|cantidad|plazo|echeance"
    r"|delai|scadenza|priorytet|ilosc|срок|приоритет|количество|交期|納期|数量|优先级|優先度"
)
_TIME_WORDS = re.compile(r"time|duration|processing|minutes|hours")
_NUMBER = re.compile(r"\d{1,18}")


def split_words(label: str) -> list[str]:
    """Returns the words of a label in lower case, without accents and digits."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).casefold()
    unaccented = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", spaced))
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", unaccented))


def find_named_axis(heading: str) -> Axis | None:
    """Returns what a heading such as "Job ID" or "Job / Machine" says its column lists."""
    words = [word for word in split_words(heading) if not _ID_WORDS.fullmatch(word)]
    axes = [_get_axis(word) for word in words]
    return axes[0] if axes and all(axes) and not _NUMBER.search(heading) else None


def find_enumerated_axis(labels: Sequence[str]) -> Axis | None:
    """Returns what labels such as "M1, M2" or "Job A, Job B" enumerate, if most of them do."""
    axes = collections.Counter[Axis | None]()
    for label in labels:
        first, *others = split_words(label) or [""]
        number = get_number(label)
        # "M4711" is as likely to be a material as a machine.
        is_numbered = number is not None and (len(first) > 2 or number <= 2 * len(labels))
        if is_numbered or (len(first) > 2 and len(others) == 1):
            axes[_get_axis(first)] += 1
    return next((axis for axis, count in axes.items() if 2 * count > len(labels)), None)


def is_id_heading(heading: str) -> bool:
    """Whether a heading such as "#", "Order no." or "ID" stands above names."""
    words = split_words(heading)
    if heading in ("#", "№") or find_named_axis(heading) or heading.startswith("Unnamed: "):
        return True
    return bool(words) and bool(_ID_WORDS.fullmatch(words[-1])) and not _NUMBER.search(heading)


def is_summary(label: str) -> bool:
    """Whether a label names a total or a mean."""
    return any(map(_SUMMARY_WORDS.fullmatch, split_words(label)))


def is_attribute(label: str) -> bool:
    """Whether a label names a total, a due date, a quantity or the like."""
    return is_summary(label) or any(map(_ATTRIBUTE_WORDS.fullmatch, split_words(label)))


def is_time_heading(heading: str) -> bool:
    return any(map(_TIME_WORDS.fullmatch, split_words(heading)))


def get_number(label: str) -> int | None:
    """Returns the first integer in a label."""
    return int(match[0]) if (match := _NUMBER.search(label)) else None


def match_pattern(labels: Sequence[str]) -> list[bool]:
    """Returns which labels follow the pattern that most share. With no such pattern, none does.

    A pattern is a numbered stem ("M1"), a single letter, or a first or last word ("Cut (min)").
    """
    patterns = [_get_patterns(label) for label in labels]
    counts = collections.Counter(
        pattern for label_patterns in patterns for pattern in label_patterns
    )
    for pattern, count in counts.most_common(1):
        # Two names such as "Laser cutting" and "Laser marking" are no series.
        min_count = 3 if pattern[0].endswith("word") else 2
        if count >= min_count and 2 * count > len(labels):
            return [pattern in label_patterns for label_patterns in patterns]
    return [False] * len(labels)


def get_common_numbers(labels: Sequence[str]) -> list[int] | None:
    """Returns the numbers of labels that differ in nothing else, such as "M2, M10"."""
    numbers = [number for label in labels if (number := get_number(label)) is not None]
    stems = {_NUMBER.sub("", label, count=1).casefold() for label in labels}
    return numbers if len(set(numbers)) == len(labels) and len(stems) == 1 else None


def _get_axis(word: str) -> Axis | None:
    return next((axis for axis, words in _AXIS_WORDS.items() if words.fullmatch(word)), None)


def _get_patterns(label: str) -> list[tuple[str, str]]:
    words, patterns = split_words(label), []
    if number := _NUMBER.search(label):
        patterns.append(("stem", "".join(split_words(label[: number.start()]))))
    if len(label) == 1 and label.isalpha() and label.isascii():
        patterns.append(("letter", ""))
    if len(words) > 1:
        if label.endswith((")", "]")) or _TIME_WORDS.fullmatch(words[-1]):
            patterns.append(("unit", words[-1]))
        if _get_axis(words[0]):
            patterns.append(("stem", words[0]))
        affixes = ("first word", words[0]), ("last word", words[-1])
        patterns += [affix for affix in affixes if not _ID_WORDS.fullmatch(affix[1])]
    return list(dict.fromkeys(patterns))
