"""The JSON Schema of a suite, for editors. It is generated from the spec records and the scorer registry."""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from goldgate.formats import record_files
from goldgate.providers.applications.http_config import HttpConfig
from goldgate.providers.models.settings import SETTING_NAMES
from goldgate.providers.models.vendors import VENDORS
from goldgate.scorers.registry import ScorerDefinition, ScorerParameter, list_scorers
from goldgate.suites.schema import (
    UNSUPPORTED_KEYS,
    DatasetSpec,
    GeneratorSpec,
    JsonObject,
    PromptSpec,
    ProviderSpec,
    ScenarioSpec,
    SuiteSpec,
    TestSpec,
)

_SPEC_TYPES = (
    SuiteSpec,
    TestSpec,
    ScenarioSpec,
    GeneratorSpec,
    PromptSpec,
    ProviderSpec,
    DatasetSpec,
)
_STRING_SCHEMA = {"type": "string"}
_REF_PROPERTY = {
    "$ref": _STRING_SCHEMA | {"description": "Takes its keys from elsewhere, such as `checks.yaml#/polite`."}
}
_REF_OBJECT_SCHEMA = {"type": "object", "required": ["$ref"]}
_TEMPLATE_PATTERN = r"\{[{%]"
_QUOTED_VALUE_PATTERNS = {
    "number": r"^[-+.\deE]+$",
    "integer": r"^[-+\d]+$",
    "boolean": "^([Tt]rue|[Ff]alse|TRUE|FALSE|0|1)$",
}


def _build_ref(name: str) -> JsonObject:
    return {"$ref": f"#/definitions/{name}"}


def _build_conditional(condition: JsonObject, then: JsonObject, otherwise: JsonObject) -> JsonObject:
    """Return an if/then/else schema. Unlike `anyOf`, it lets an editor highlight the one invalid key."""
    return {"if": condition, "then": then, "else": otherwise}


def _allow_string(schema: JsonObject) -> JsonObject:
    return {"if": {"not": {"type": "string"}}, "then": schema}


def _allow_list(item: JsonObject) -> JsonObject:
    return _build_conditional({"type": "array"}, {"items": item}, item)


def _build_union_schemas() -> dict[str, JsonObject]:
    """Return the schemas of the keys that take several forms, whose fields are typed `Any`, by record name."""
    generator = {"type": "object", "required": ["path"]}
    tests = _allow_list(
        _allow_string(_build_conditional(generator, _build_ref("GeneratorSpec"), _build_ref("TestSpec")))
    )
    provider_id = {"pattern": "[:.]|^(echo|exec|https?)$"}
    keyed_by_id = {"type": "object", "minProperties": 1, "maxProperties": 1, "propertyNames": provider_id}
    providers = _allow_list(
        _allow_string(_build_conditional(keyed_by_id, {"type": "object"}, _build_ref("ProviderSpec")))
    )
    prompt = _allow_string({"if": {"not": {"type": "array"}}, "then": _build_ref("PromptSpec")})
    return {
        "SuiteSpec": {
            "prompts": {"items": prompt},
            "providers": providers,
            "targets": providers,
            "defaultTest": _allow_string(_build_ref("TestSpec")),
            "tests": tests,
            "dataset": _allow_list(_allow_string(_build_ref("DatasetSpec"))),
            "scenarios": _allow_list(_allow_string(_build_ref("ScenarioSpec"))),
        },
        "ScenarioSpec": {"config": tests, "tests": tests},
        "ProviderSpec": {
            "id": _STRING_SCHEMA | {"examples": ["echo", "file://", *(f"{name}:" for name in sorted(VENDORS))]}
        },
    }


def _relax_schema(schema: JsonObject) -> JsonObject:
    """Extend `schema` to what the loader also accepts: quoted numbers, `env` templates, and a `$ref` for a list."""
    schema = {key: value for key, value in schema.items() if (key, value) != ("default", None)}
    if "anyOf" in schema:
        return schema | {"anyOf": [_relax_schema(option) for option in schema["anyOf"]]}
    if "prefixItems" in schema:  # draft 7, which editors support best, calls it `items`
        schema["items"] = schema.pop("prefixItems")
    type_name = schema.get("type")
    if type_name in _QUOTED_VALUE_PATTERNS:
        return schema | {
            "type": [type_name, "string"],
            "pattern": f"{_QUOTED_VALUE_PATTERNS[type_name]}|{_TEMPLATE_PATTERN}",
        }
    return schema | {"type": ["array", "object"], "required": ["$ref"]} if type_name == "array" else schema


def _build_record_schema(schema: JsonObject, descriptions: dict[str, str], union_schemas: JsonObject) -> JsonObject:
    properties = {
        key: ({"description": descriptions[key]} if key in descriptions else {})
        | (union_schemas.get(key) or _relax_schema(property_schema))
        for key, property_schema in schema["properties"].items()
    }
    # An editor completes a record's keys only if the empty value (null) is valid.
    record = {"type": ["object", "null"], "properties": properties | _REF_PROPERTY}
    required = (
        {"if": {"not": _REF_OBJECT_SCHEMA}, "then": {"required": schema["required"]}} if schema["required"] else {}
    )
    return record | {"additionalProperties": False} | required


def _build_parameter_schema(parameter: ScorerParameter) -> JsonObject:
    if parameter.reader:
        return {"description": f"Takes {parameter.reader.description}."}
    schema = msgspec.json.schema(parameter.annotation)
    return {} if "$defs" in schema else _relax_schema(schema)


def _build_scorer_properties(scorer: ScorerDefinition) -> JsonObject:
    """Return the schemas of `value` and `config` for `scorer`. One that runs a user's script takes any `config`."""
    value = scorer.parameters.get("value")
    properties = {"value": _build_parameter_schema(value)} if value and value.reader else {}
    options = {
        key: _build_parameter_schema(parameter)
        for key, parameter in scorer.parameters.items()
        if key not in ("value", "threshold")
    }
    if options and not scorer.takes_check:
        properties["config"] = {"properties": options | _REF_PROPERTY, "additionalProperties": False}
    return properties


def _build_check_schema(record: JsonObject) -> JsonObject:
    scorers = dict(sorted(list_scorers().items()))
    summaries = {name: (inspect.getdoc(scorer.function) or "").partition("\n")[0] for name, scorer in scorers.items()}
    summaries |= {
        f"not-{name}": f"The opposite of `{name}`." for name, scorer in scorers.items() if not scorer.compares
    }
    names = {"enum": list(summaries), "enumDescriptions": list(summaries.values())}
    record["properties"]["type"] |= {"anyOf": [names, {"pattern": _TEMPLATE_PATTERN}]}
    types_by_properties: defaultdict[bytes, list[str]] = defaultdict(list)
    for name in summaries:
        if properties := _build_scorer_properties(scorers[name.removeprefix("not-")]):
            types_by_properties[msgspec.json.encode(properties)].append(name)
    rules = [
        {
            "if": {"required": ["type"], "properties": {"type": {"enum": types}}},
            "then": {"properties": msgspec.json.decode(properties)},
        }
        for properties, types in types_by_properties.items()
    ]
    return record | {"allOf": rules}


def _build_key_name_schema(names: Iterable[str], description: str) -> JsonObject:
    """Return a schema that validates only key `names`, since any config value may be a `file://` reference."""
    schema = {"properties": {name: {"description": description} for name in sorted(names)}, "required": []}
    return _build_record_schema(schema, {}, {})


def _build_config_rule(id_pattern: str, definition_name: str) -> JsonObject:
    id_condition = {"required": ["id"], "properties": {"id": _STRING_SCHEMA | {"pattern": id_pattern}}}
    return {"if": id_condition, "then": {"properties": {"config": _build_ref(definition_name)}}}


def build_suite_schema() -> JsonObject:
    _, components = msgspec.json.schema_components(_SPEC_TYPES, ref_template="#/definitions/{name}")
    descriptions = record_files.read_document(Path(__file__).with_name("descriptions.yaml"))
    union_schemas = _build_union_schemas()
    definitions = {
        name: _build_record_schema(schema, descriptions.get(name, {}), union_schemas.get(name, {}))
        for name, schema in components.items()
    }
    definitions["Check"] = _build_check_schema(definitions["Check"])
    definitions["Settings"] = _build_key_name_schema(SETTING_NAMES, "A setting of the model.")
    definitions["HttpConfig"] = _build_key_name_schema(
        HttpConfig.__struct_encode_fields__, "A setting of an `http` provider."
    )
    definitions["TestOptions"]["properties"] = (
        definitions["Settings"]["properties"] | definitions["TestOptions"]["properties"]
    )
    definitions["ProviderSpec"]["allOf"] = [
        _build_config_rule(f"^({'|'.join(sorted(VENDORS))}):", "Settings"),
        _build_config_rule("^https?(:|$)", "HttpConfig"),
    ]
    suite = definitions.pop("SuiteSpec")
    # A schema cannot see anchors, so the keys that only hold them are recognised by name.
    suite["patternProperties"] = {r"^(x-|[._]|definitions$|\$defs$)": {}}
    suite["properties"] |= {"sharing": {"const": False, "description": UNSUPPORTED_KEYS["sharing"] + "."}}
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Goldgate suite"}
    return header | suite | {"definitions": definitions}


def render_suite_schema() -> str:
    return msgspec.json.format(msgspec.json.encode(build_suite_schema()), indent=1).decode() + "\n"
