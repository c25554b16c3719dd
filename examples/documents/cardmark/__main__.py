"""`python -m cardmark < document.md` prints the issues as JSON, and exits with code 1 if any is an error."""

import dataclasses
import json
import sys

from cardmark import validate

issues = validate(sys.stdin.read())
print(json.dumps([dataclasses.asdict(issue) for issue in issues], indent=2))
has_error = any(issue.severity == "error" for issue in issues)
sys.exit(1 if has_error else 0)
