"""Constrained decoding in `run` and in Python. Unit/GrammarTest.cpp checks the masks themselves."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from byte_vocabulary import SIMPLE_TEMPLATE
from json_schemas import generate_schemas, validate
from rlxc import expect_rlxc_error, invoke_rlxc, run_rlxc
from serving import bake_reciter

SCHEMA_COUNT = int(os.environ.get("RLX_TEST_SCHEMA_COUNT", "40"))
SCHEMA = {"properties": {"é": {"enum": ["a", "b"]}}, "required": ["é"]}
UNFILTERED = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


def test_every_finished_reply_validates(rlx, trained_artifact):
    model = rlx.load(trained_artifact, threads=1, context=512)
    schemas = generate_schemas(SCHEMA_COUNT)
    max_token_count = 400

    def generate_reply(seed):
        tokens = model.generate_tokens(
            model.tokenize("She said"),
            max_token_count,
            json_schema=schemas[seed],
            seed=seed,
            **UNFILTERED,
        )
        return list(tokens)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(generate_reply, range(len(schemas))))
    finished = [
        pair for pair in zip(replies, schemas, strict=True) if len(pair[0]) < max_token_count
    ]
    for tokens, schema in finished:
        validate(json.loads(model.detokenize(tokens)), schema)
    print(f"{len(finished)} of {len(schemas)} replies finished")
    # This model often continues a string to the token limit.
    assert len(finished) >= len(schemas) / 2


def test_python_constraints(rlx, trained_artifact):
    model = rlx.load(trained_artifact)
    for text in model.generate(["It was", "She"], regex=r"\d{3}-[a-f]", grammar=None):
        assert re.fullmatch(r"\d{3}-[a-f]", text)
    assert "".join(model.generate("It", grammar='root ::= "yes" | "no"')) in ("yes", "no")
    with pytest.raises(rlx.Error, match="'contains'"):
        model.generate("It", json_schema={"contains": True})
    for options in ({"grammar": "b"}, {"stop": False}):
        with pytest.raises(TypeError, match="exclude"):
            model.generate("It", regex="a", **options)


def test_run_constraints(trained_artifact, tmp_path):
    schema, grammar = tmp_path / "schema.json", tmp_path / "list.gbnf"
    schema.write_text(json.dumps(SCHEMA, indent=1), encoding="utf-8-sig", newline="\r\n")
    grammar.write_text('root ::= "x" rest\nrest ::= [0-9]{2}\n', "utf-8-sig", newline="\r\n")
    command = ["run", trained_artifact, "-p", "It was"]
    validate(json.loads(run_rlxc(*command, "--json-schema", schema)), SCHEMA)
    assert re.fullmatch(r"x\d\d\n", run_rlxc(*command, "--grammar", grammar))
    assert re.fullmatch(r"[ab]{4}\n", run_rlxc(*command, "--regex", "[ab]{4}"))
    assert b"incomplete" in invoke_rlxc(*command, "--json-schema", schema, "-n", 1).stderr
    schema.write_text('{"items": {"if": true}}')
    message = expect_rlxc_error(*command, "--json-schema", schema)
    assert f"{schema}: the schema's keyword 'if' at #/items" in message


@pytest.mark.parametrize("is_opened_by_prompt", [False, True])
def test_constraint_starts_after_reasoning(rlx, tmp_path, is_opened_by_prompt):
    template = "{# </think> #}" + SIMPLE_TEMPLATE + "<think>" * is_opened_by_prompt
    text = "<think>" * (not is_opened_by_prompt) + "Hm, {so}.</think>No digits"
    artifact = bake_reciter(tmp_path, template, text, 3, ["<think>", "</think>"])
    result = invoke_rlxc("run", artifact, "-p", "Hi", "--temp", 0, "--regex", r"\d\d")
    assert re.fullmatch(rb"\d\d\n", result.stdout)
    assert b"Hm, {so}.\n" in result.stderr
    reply = rlx.load(artifact).chat([{"role": "user", "content": "Hi"}], regex=r"\d", temperature=0)
    assert re.fullmatch(r"Hm, \{so\}\.\n*\d", "".join(reply))
