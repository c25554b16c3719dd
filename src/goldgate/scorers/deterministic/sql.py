"""Checks that an output is, or contains, SQL. It is parsed, never executed."""

import logging
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any

from msgspec import Struct

from goldgate.core.conversion import convert_strict
from goldgate.core.errors import ScorerError, ValidationError, format_suggestion
from goldgate.core.values import truncate_text
from goldgate.runtime.context import SuiteContext
from goldgate.scorers.registry import ParameterReader, ScorerInput, ScorerResult, scorer

_MATCH_TIMEOUT_SECONDS = 1.0
_DIALECTS = {
    "postgresql": "postgres",
    "mariadb": "mysql",
    "transactsql": "tsql",
    "flinksql": "spark",
    "db2": "",
    "noql": "",
}
_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})[ \t]*([^\n`]*)\n(.*?)^ {0,3}\1[`~]*[ \t]*$", re.DOTALL | re.MULTILINE)
_STATEMENT_START = re.compile(
    r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*(select|with|insert|update|delete|replace|merge|create|alter|drop|truncate|use"
    r"|show|desc|describe|explain|set|grant|revoke|begin|start|commit|rollback|call|rename|lock|unlock|values)\b",
    re.IGNORECASE | re.DOTALL,
)


class SqlRules(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    database_type: str = "MySQL"
    allowed_tables: list[str] | None = None
    allowed_columns: list[str] | None = None

    @property
    def dialect(self) -> str:
        return _DIALECTS.get(self.database_type.lower(), self.database_type.lower())


def _read_rules(value: Any, context: SuiteContext) -> SqlRules:
    from sqlglot import Dialects

    rules = convert_strict(value, SqlRules)
    dialect_names = [dialect.value for dialect in Dialects]
    if rules.dialect not in dialect_names:
        raise ValidationError(
            f"`{rules.database_type}` is not a known `databaseType`.",
            hint=format_suggestion(rules.dialect, dialect_names[1:]),
        )
    for pattern in [*(rules.allowed_tables or ()), *(rules.allowed_columns or ())]:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValidationError(f"`{pattern}` is not a regular expression: {error}.") from None
    return rules


SqlValue = Annotated[Any, ParameterReader(_read_rules, "`{databaseType, allowedTables, allowedColumns}`")]


def _iter_accesses(statement: Any) -> Iterator[tuple[str, str]]:
    """Yield each table and column used, as `action::database::table` and `action::table::column`."""
    from sqlglot import exp

    def get_action(node: Any) -> str:
        owner = node.find_ancestor(exp.Select, exp.Insert, exp.Update, exp.Delete) or statement
        return str(owner.key).removesuffix("table")

    cte_names = {cte.alias for cte in statement.find_all(exp.CTE)}
    aliases = {table.alias: table.name for table in statement.find_all(exp.Table)}
    for table in statement.find_all(exp.Table):
        if table.name not in cte_names:
            yield "table", f"{get_action(table)}::{table.db or 'null'}::{table.name}"
    for column in statement.find_all(exp.Column):
        owner = aliases.get(column.table, column.table) if column.table else "null"
        yield "column", f"{get_action(column)}::{owner}::{'(.*)' if column.is_star else column.name}"
    for star in statement.find_all(exp.Star):
        if isinstance(star.parent, exp.Select):
            yield "column", "select::null::(.*)"
    target = statement.find(exp.Table)
    if target and isinstance(statement, exp.Insert | exp.Delete | exp.Create):
        column_names = [name.name for name in getattr(statement.this, "expressions", ())] or ["(.*)"]
        yield from (("column", f"{statement.key}::{target.name}::{name}") for name in column_names)


def _matches_access(pattern: str, access: str) -> bool:
    import regex

    try:
        return bool(regex.fullmatch(pattern, access, regex.IGNORECASE, timeout=_MATCH_TIMEOUT_SECONDS))
    except TimeoutError:
        raise ScorerError(
            f"/{truncate_text(pattern, 80)}/ backtracks for more than {_MATCH_TIMEOUT_SECONDS:g} s. "
            "Remove the repetition inside a repeated group"
        ) from None


def _find_sql_error(text: str, rules: SqlRules) -> str | None:
    import sqlglot
    from sqlglot import exp

    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    if not _STATEMENT_START.match(text):
        return "is not SQL"
    try:
        token_types = [token.token_type.name for token in sqlglot.tokenize(text, rules.dialect)]
        statements = [statement for statement in sqlglot.parse(text, rules.dialect) if statement]
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        return f"is not {rules.database_type} SQL: {truncate_text(str(error).splitlines()[0], 120)}"
    if ("COMMA", "FROM") in pairwise(token_types) and rules.dialect not in ("bigquery", "duckdb", "snowflake"):
        return f"is not {rules.database_type} SQL: there is a trailing comma before FROM"
    columns = rules.allowed_columns and [
        variant for pattern in rules.allowed_columns for variant in (pattern, re.sub("::.*::", "::null::", pattern))
    ]
    for statement in statements:
        # The parser keeps what it does not understand as a "command", and tolerates an empty SELECT.
        is_unparsed = isinstance(statement, exp.Command) and statement.name.upper() not in ("CALL", "REPLACE", "RENAME")
        has_empty_select = any(not select.expressions for select in statement.find_all(exp.Select))
        if is_unparsed or has_empty_select or isinstance(statement, exp.Condition | exp.Alias):
            return f"is not {rules.database_type} SQL"
        for object_type, access in _iter_accesses(statement):
            allowed = rules.allowed_tables if object_type == "table" else columns
            if allowed is not None and not any(_matches_access(pattern, access) for pattern in allowed):
                return f"uses the {object_type} {access}, which is not allowed"
    return None


@scorer("is-sql")
def is_sql(scorer_input: ScorerInput, value: SqlValue = None) -> ScorerResult:
    """Check that the whole output parses as SQL of `databaseType`, MySQL by default.

    `allowedTables` lists patterns such as `select::null::(users|orders)`: an action, a database and a table.
    `allowedColumns` lists an action, a table and a column in the same way.
    """
    error = _find_sql_error(scorer_input.text, value or SqlRules())
    return ScorerResult(passed=error is None, reason=error or "is SQL")


@scorer("contains-sql")
def contains_sql(scorer_input: ScorerInput, value: SqlValue = None) -> ScorerResult:
    """Check that a code block marked `sql`, or unmarked, passes `is-sql`. Without one, the whole output must."""
    blocks = [block[3] for block in _FENCE.finditer(scorer_input.text) if block[2].strip().lower() in ("", "sql")]
    errors = [_find_sql_error(block, value or SqlRules()) for block in blocks or [scorer_input.text]]
    return ScorerResult(passed=None in errors, reason="contains SQL" if None in errors else str(errors[0]))
