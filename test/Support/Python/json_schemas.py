"""JSON Schemas for constrained decoding: those of pydantic models, and seeded random ones."""

import datetime
import decimal
import enum
import ipaddress
import random
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
from pydantic import BaseModel, Field


class Color(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    lives: int = 1


class Owner(BaseModel):
    """Annotations do not change what is valid."""

    name: str = Field(min_length=2, max_length=12, pattern=r"^[A-Z][a-z]+$", examples=["Jo"])
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colors: set[Color]
    position: tuple[float, Annotated[float, Field(gt=-1, lt=1)]]
    scores: dict[Color, int | None] = Field(max_length=2)


class Record(BaseModel):
    id: uuid.UUID
    day: datetime.date
    moment: datetime.datetime
    period: datetime.timedelta
    price: decimal.Decimal
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    link: pydantic.HttpUrl | None = None


class Tree(BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    color: Color = Field(description="A sibling of $ref")
    children: list["Tree"] = Field(max_length=1)


PYDANTIC_SCHEMAS = [model.model_json_schema() for model in (Owner, Record, Tree)]
NAMES = ["name", "age", "na", "e-mail", "städte", 'a "b"', "type", "required", "a/b", "日本"]
LITERALS = ["yes", "no", "", 'say "hi"\n', "é", "a\\b", 0, -7, 2.5, True, None, [1], {"a": None}]
PATTERNS = [
    r"^[a-z]{2,6}$",
    r"^\d{3}-\d{2}$",
    r"^(GET|PUT) /[\w/]{0,9}$",
    r"^#[0-9A-Fa-f]{6}$",
    r'^"[^"]{1,9}"\\\n$',
    r"^[à-ÿ😀]+\.$",
    r"^a|b$",
    r"^\S{1,5}\s\S{1,5}$",
]
FORMATS = ["date", "time", "date-time", "duration", "email", "ipv4", "ipv6", "uuid", "hostname"]


def generate_number(rng):
    schema = {"type": rng.choice(["integer", "number"])}
    low = rng.choice([0, -3, 17, -1000.5, 0.125, 10**12])
    if rng.random() < 0.8:
        schema[rng.choice(["minimum", "exclusiveMinimum"])] = low
    if rng.random() < 0.8:
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = low + rng.choice([15, 99.75, 31415])
    if rng.random() < 0.2:
        # Fractions of a power of 2, since the validator divides in floating point.
        schema["multipleOf"] = rng.choice([2, 5, 7, 0.25])
        schema.setdefault("minimum", -(10**13))
        schema.setdefault("maximum", 10**13)
    return schema


def generate_string(rng):
    low = rng.choice([0, 1, 3])
    length = {"minLength": low, "maxLength": low + rng.choice([2, 9, 40])}
    return {"type": "string"} | rng.choice(
        [
            {},
            {"minLength": low},
            length,
            length,
            {"pattern": rng.choice(PATTERNS)},
            {"pattern": r"^[a-z]+(-[a-z0-9]+)*$"} | length,
            {"format": rng.choice(FORMATS)},
        ]
    )


def generate_array(rng, depth):
    low = rng.choice([0, 1, 2])
    schema = {"type": "array", "minItems": low, "maxItems": low + rng.choice([0, 1, 3])}
    if rng.random() < 0.2:
        return schema | {"uniqueItems": True, "items": {"enum": [*"abcde", 1, 1.0]}}
    if rng.random() < 0.3:
        schema["prefixItems"] = [generate_schema(rng, depth) for _ in range(2)]
    return schema | {"items": generate_schema(rng, depth)}


def generate_object(rng, depth):
    names = rng.sample(NAMES, rng.randint(1, 4))
    required = [name for name in names if rng.random() < 0.6]
    schema = {
        "type": "object",
        "properties": {name: generate_schema(rng, depth) for name in names},
        "required": required,
    }
    return schema | rng.choice(
        [
            {},
            {"additionalProperties": False},
            {"additionalProperties": {"type": "boolean"}, "maxProperties": len(names) + 1},
            {"minProperties": len(names) - 1, "maxProperties": len(names)},
            {"required": [*required, "other"], "additionalProperties": generate_number(rng)},
        ]
    )


def generate_combination(rng, depth):
    def generate_tagged(tag):
        option = generate_object(rng, depth)
        option.pop("maxProperties", None)
        option["properties"]["tag"] = {"const": tag}
        return option | {"required": [*option["required"], "tag"]}

    return rng.choice(
        [
            lambda: {"anyOf": [generate_schema(rng, depth), generate_schema(rng, depth)]},
            lambda: {"oneOf": [generate_tagged("a"), generate_tagged("b")]},
            lambda: {"oneOf": [generate_number(rng), generate_string(rng)]},
            lambda: generate_string(rng) | {"type": ["string", "null"]},
            lambda: {"$ref": "#/$defs/percentage", "maximum": 50},
            lambda: {
                "allOf": [
                    {"properties": {"a": {"minimum": 3}, "b": {"type": "null"}}},
                    {"properties": {"a": {"$ref": "#/$defs/percentage"}}, "required": ["a"]},
                ]
            },
            lambda: {
                "type": "object",
                "patternProperties": {"^x[0-9]$": generate_number(rng)},
                "additionalProperties": False,
                "maxProperties": 2,
            },
        ]
    )()


def generate_schema(rng, depth):
    leaves = [
        generate_number,
        generate_string,
        generate_string,
        lambda rng: {"enum": rng.sample(LITERALS, 4)},
        lambda rng: {"type": "boolean"},
    ]
    if depth == 0 or rng.random() < 0.5:
        return rng.choice(leaves)(rng)
    return rng.choice([generate_array, generate_object, generate_combination])(rng, depth - 1)


def generate_schemas(count):
    """Schemas of objects. The first few are pydantic's."""
    definitions = {"$defs": {"percentage": {"type": "integer", "minimum": 0, "maximum": 100}}}
    generated = (generate_object(random.Random(seed), 2) | definitions for seed in range(count))
    return [*PYDANTIC_SCHEMAS, *generated][:count]


def validate(value, schema):
    validator = jsonschema.Draft202012Validator
    validator(schema, format_checker=validator.FORMAT_CHECKER).validate(value)
