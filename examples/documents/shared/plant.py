"""Build the input of a repair case by injecting one fault into a valid document."""

from cardmark import validate


def plant(variables: dict) -> dict[str, str]:
    """Replace the text `good` in `original` with `bad`, and return that document and the validator's issues."""
    match_count = variables["original"].count(variables["good"])
    if match_count != 1:
        raise ValueError(f"`good` ({variables['good']!r}) occurs {match_count} times in `original`; expected 1.")
    document = variables["original"].replace(variables["good"], variables["bad"])
    issues = validate(document)
    if not issues:
        raise ValueError(f"The document is still valid with `bad` ({variables['bad']!r}); expected at least 1 issue.")
    lines = (" ".join(f"- card {issue.block} {issue.path}: {issue.message}".split()) for issue in issues)
    return {"document": document, "issues": "\n".join(lines)}
