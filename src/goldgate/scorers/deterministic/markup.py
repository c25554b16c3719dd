"""Checks that an output is, or contains, XML or HTML."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from msgspec import Struct

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ScorerError
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

_TAG = re.compile(r"""<(/?)([^\W\d][\w:.-]*)(?:\s(?:"[^"<]*"|'[^'<]*'|[^<>"'])*?)?(/?)>""")
_MAX_XML_ATTEMPTS = 2000
_COMMON_TAGS = """html head body div span p a img h1 h2 h3 h4 h5 h6 ul ol li table tr td th form input button script
    style link meta br hr"""
_VOID_TAGS = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_ELEMENTS = _VOID_TAGS | set(
    f"""{_COMMON_TAGS} abbr address article aside audio b bdi bdo blockquote canvas caption cite code colgroup data
    datalist dd del details dfn dialog dl dt em fieldset figcaption figure footer header hgroup i iframe ins kbd
    label legend main map mark menu meter nav noscript object optgroup option output picture pre progress q rp rt
    ruby s samp search section select slot small strong sub summary sup svg tbody template textarea tfoot thead time
    title u var video""".split()
)
# Two points make a text count as containing HTML, as in promptfoo.
_POINTS_BY_HTML_PATTERN = {
    r"<[a-z][a-z\d-]*(\s[^<>]*)?>": 1,
    r"</[a-z][a-z\d-]*\s*>": 1,
    r"<[a-z][a-z\d-]*(\s[^<>]*)?/>": 1,
    r"&([a-z]+|#\d+|#x[\da-f]+);": 1,
    r"<!--[^<]*-->": 1,
    r"""\s[a-z-]+=\s*["'][^"']*["']""": 1,
    r"<!doctype\s+html": 2,
    rf"<({'|'.join(_COMMON_TAGS.split())})\b": 2,
}


class _XmlOptions(Struct, forbid_unknown_fields=True, rename="camel"):
    required_elements: list[str]


def _read_element_paths(value: Any, context: SuiteContext) -> list[str]:
    if isinstance(value, str):
        return [path.strip() for path in value.split(",") if path.strip()]
    return (
        convert_strict(value, list[str])
        if isinstance(value, list)
        else convert_strict(value, _XmlOptions).required_elements
    )


ElementPaths = Annotated[Any, ParameterReader(_read_element_paths, "`{requiredElements: [a.b, ...]}`")]


class _XmlViolation(NamedTuple):
    reason: str
    is_well_formed: bool


def _find_xml_error(text: str, required: list[str]) -> _XmlViolation | None:
    from xml.parsers import expat

    parser = expat.ParserCreate()
    open_elements = []
    missing = set(required)

    def handle_start(name: str, attributes: object) -> None:
        open_elements.append(name)
        if missing and len(open_elements) <= 100:
            missing.discard(".".join(open_elements))

    def handle_doctype(name: str, system: object, public: object, has_internal_subset: int) -> None:
        if has_internal_subset:  # Its entities could expand without bound.
            raise expat.ExpatError("it declares its own entities")

    parser.StartElementHandler = handle_start
    parser.StartDoctypeDeclHandler = handle_doctype
    parser.EndElementHandler = lambda name: open_elements.pop()
    try:
        parser.Parse(text, True)  # noqa: FBT003
    except expat.ExpatError as error:
        return _XmlViolation(f"is not XML: {error}", is_well_formed=False)
    return _XmlViolation(f"lacks {', '.join(sorted(missing))}", is_well_formed=True) if missing else None


@scorer("is-xml")
def is_xml(scorer_input: ScorerInput, value: ElementPaths = None) -> ScorerResult:
    """Check that the whole output is well-formed XML, with each dotted path of elements in `value`."""
    violation = _find_xml_error(scorer_input.text, value or [])
    return ScorerResult(passed=violation is None, reason=violation.reason if violation else "is XML")


def _iter_element_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span from each opening tag to its closing tag."""
    open_tag_starts: dict[str, list[int]] = {}
    for tag in _TAG.finditer(text):
        if tag[3]:
            yield tag.span()
        elif not tag[1]:
            open_tag_starts.setdefault(tag[2], []).append(tag.start())
        elif open_tag_starts.get(tag[2]):
            yield open_tag_starts[tag[2]].pop(), tag.end()


@scorer("contains-xml")
def contains_xml(scorer_input: ScorerInput, value: ElementPaths = None) -> ScorerResult:
    """Check that the output contains a well-formed XML element, with each dotted path of elements in `value`."""
    reason = "contains no XML"
    covered_end = 0
    attempt_count = 0
    for start, end in sorted(_iter_element_spans(scorer_input.text)):
        if end <= covered_end:
            continue
        attempt_count += 1
        if attempt_count > _MAX_XML_ATTEMPTS:
            raise ScorerError(f"gave up after {_MAX_XML_ATTEMPTS} elements that do not match")
        violation = _find_xml_error(scorer_input.text[start:end], value or [])
        if violation is None:
            return ScorerResult(passed=True, reason="contains XML")
        if violation.is_well_formed:
            reason = f"its XML {violation.reason}"
            covered_end = end
    return ScorerResult(passed=False, reason=reason)


@scorer("contains-html")
def contains_html(scorer_input: ScorerInput) -> ScorerResult:
    """Check that the output contains HTML, such as a common tag, or an opening tag and a closing one."""
    passed = (
        sum(
            points
            for pattern, points in _POINTS_BY_HTML_PATTERN.items()
            if re.search(pattern, scorer_input.text, re.IGNORECASE)
        )
        >= 2
    )
    return ScorerResult(passed=passed, reason="contains HTML" if passed else "contains no HTML")


@scorer("is-html")
def is_html(scorer_input: ScorerInput) -> ScorerResult:
    """Check that the whole output is an HTML document or fragment, with a known root element and no outside text."""
    from html.parser import HTMLParser

    open_elements: list[str] = []
    root_tags: list[str] = []
    outside_texts: list[str] = []

    class Scanner(HTMLParser):
        def handle_starttag(self, tag: str, attrs: object) -> None:
            if not open_elements:
                root_tags.append(tag)
            if tag not in _VOID_TAGS:
                open_elements.append(tag)

        def handle_endtag(self, tag: str) -> None:
            if tag in open_elements[-100:]:
                while open_elements.pop() != tag:
                    pass

        def handle_data(self, data: str) -> None:
            if data.strip() and not open_elements:
                outside_texts.append(data)

    scanner = Scanner()
    scanner.feed(scorer_input.text)
    scanner.close()
    if scorer_input.text.lstrip().lower().startswith("<?xml") or not any(
        tag in _ELEMENTS or "-" in tag for tag in root_tags
    ):
        return ScorerResult(passed=False, reason="is not HTML")
    return ScorerResult(passed=not outside_texts, reason="has text outside its HTML" if outside_texts else "is HTML")
