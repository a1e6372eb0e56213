"""Templates and conversations for tests, and Jinja2 as their reference renderer."""

import functools
import json
from collections.abc import Generator
from datetime import datetime

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from paths import shared

PUBLISHED_TEMPLATES = [
    "HuggingFaceTB-SmolLM3-3B",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "Qwen3-Coder",
    "Qwen3.5-4B",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "google-gemma-2-2b-it",
    "google-gemma-4-31B-it",
    "meta-llama-Llama-3.1-8B-Instruct",
    "microsoft-Phi-3.5-mini-instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "openai-gpt-oss-120b",
]
PROPERTIES = {
    "city": {"type": "string", "description": 'A "città"\n'},
    "unit": {"type": "string", "description": "Scale", "enum": ["C", "F"], "default": "C"},
    "days": {"type": "array", "description": "Which", "items": {"type": "integer"}},
    "Area": {"type": "object", "description": "Box", "properties": {"r": {"type": "number"}}},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "It's a forecast", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"city": "Zürich", "days": [1, 2], "Area": {"r": 2.0}, "hot": False, "unit": None}
TOOL_CALL = {
    "id": "abcdefghi",
    "type": "function",
    "function": {"name": "weather", "arguments": ARGUMENTS},
}
SYSTEM_MESSAGE = {"role": "system", "content": "Be brief."}
MESSAGES = [
    {"role": "user", "content": " Héllo {{ 1 }} 日本\u3000"},
    {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nHi."},
    {"role": "user", "content": "And the weather?\n"},
]
TOOL_MESSAGES = [
    {"role": "assistant", "content": "", "tool_calls": [TOOL_CALL]},
    {"role": "tool", "name": "weather", "tool_call_id": "abcdefghi", "content": '{"t": 3}'},
]
CONVERSATIONS = [
    {"messages": MESSAGES[:1]},
    {"messages": MESSAGES, "enable_thinking": False},
    {"messages": MESSAGES[:2], "add_generation_prompt": False},
    {"messages": [SYSTEM_MESSAGE, *MESSAGES], "enable_thinking": True},
    {"messages": MESSAGES[:1], "tools": TOOLS},
    {"messages": [SYSTEM_MESSAGE, *MESSAGES, *TOOL_MESSAGES], "tools": TOOLS},
    {"messages": [*MESSAGES, *TOOL_MESSAGES, *MESSAGES[1:]], "tools": TOOLS},
]


# Each renders in Jinja2, with `LANGUAGE_VARIABLES`.
LANGUAGE_CASES = [
    "a\r\n  {% if 1 %}\n b {{ 1 }}\n\t{# c #}\n {%+ endif +%}\n {{- 2 -}} \n {#- d -#} e\n",
    "{{ 7 // -2 }} {{ -7 % 3 }} {{ 1 / 8 }} {{ 2.50 * 2 - 1 }} {{ 'ab' * 2 ~ 1 }} {{ (1) }}",
    "{{ 0 or 'x' }} {{ 1 and [] }} {{ not 1 in [1] }} {{ 'a' not in 'b' }} {{ 1 if 0 }}",
    "{{ 'é日x'[::-1] }} {{ 'é日x'[-2] }} {{ [1, 2, 3][-9:2] }} {{ 'é日' | length }}",
    r"""{{ '\u65e5\x41\t' "\"" }} {{ ["it's", {'a': {'b': none}}, true, '\n'] }}""",
    "{{ tools | tojson(indent=2) }} {{ [[], {}, {1: 2}] | tojson(separators=(',', ':')) }}",
    "{{ numbers }} {{ numbers | tojson }} {{ {'B': 1, 'a': 2} | dictsort | first | first }}",
    "{% set n = namespace(s=0) %}{% set x = 1 %}{% for i in range(9, 0, -2) if i != 7 %}"
    "{% if i == 5 %}{% continue %}{% elif i == 1 %}{% break %}{% endif %}{% set x = x + i %}"
    "{% set n.s = n.s + x %}{{ loop.index }}/{{ loop.length }}:{{ loop.previtem }} {% endfor %}"
    "{{ n.s }} {{ x }} {% for i in [] %}a{% else %}b{% endfor %}",
    "{% macro f(n, s='-') %}{{ n }}{{ s ~ f(n - 1, s=s) if n }}{% endmacro %}{{ f(2, '+') }}"
    "{% set t %} {{ f(1) }} {% endset %}{{ t | trim }}{% set a, b = 'xy' %}{{ b }}",
    "{{ messages | rejectattr('role', 'eq', 'user') | map(attribute='role') | join(',') }}"
    "{{ ['a', ''] | select | map('upper') | list }} {{ x | default(1) }} {{ '' | d(2, true) }}",
    "{{ 'a,b,c'.split(',', 1) }} {{ 'xax'.lstrip('x').replace('x', 'yy') | capitalize }}"
    "{{ 'ab'.endswith(('x', 'b')) }} {{ {'a': 1}.get('b') }} {{ {'a': 1}.values() | first }}",
    "{% for v in [x, none, true, 1, 1.5, 'a', [], {}] %}{{ [v is defined, v is not none,"
    "v is number, v is integer, v is sequence, v is mapping, v is true] }}{% endfor %}",
    # Literals and operators
    "{{ 1_000 }} {{ 0x1F }} {{ 0b11 }} {{ 1e3 }} {{ 2.5E-2 }} {{ '\\101\\0' | length }} {{ -0.0 }}",
    "{{ 2 ** 10 }} {{ 2 ** -1 }} {{ -2 ** 2 }} {{ 7.5 // 2 }} {{ -7.5 % 2 }} {{ 2 * 'ab' }}",
    "{{ 1 < 2 < 3 }} {{ 3 > 2 > 2 }} {{ [1, 2] < [1, 3] }} {{ (1,) == [1] }} {{ [0] * 3 }}",
    "{{ 1, 'a' }} {{ (1,) }} {{ () }} {{ [[1, 2]].0.1 }} {{ 1 if 0 else 2 if 1 }} {{ +true }}",
    "{{ '%s %5d|%-4s|%03d %.2f %r %x %%' % ('a', 3, 'b', -7, 2.567, 'c', 255) }}"
    "{{ '%(a)s' % {'a': 1} }} {{ '%s' % [1] }} {{ '%s-%s' | format(1, 'b') }}",
    "{{ '{} {a} {{}} {!r}'.format(1, 'b', a=none) }} {{ '{1[k]}{0}'.format(1, {'k': 2}) }}"
    "{{ '{:>4}|{:é^6}|{:+.1f}|{:05d}'.format('a', 'b', 2.25, -3) }}"
    "{{ '{:,}|{:.0%}|{:X}'.format(12345, 0.5, 250) }}",
    # Tags
    "{% raw %}\n{{ a }} {% if %}{% endraw %}\n x {%- raw -%} b {%- endraw -%} c {% print 1 %}",
    "{% filter upper | trim %} a{{ 'b' }} {% endfilter %}"
    "{% set x | length %}abc{% endset %}{{ x }}",
    "{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% endwith %}{{ a }}"
    "{% block b %}c{% endblock %}{% generation %}d{% endgeneration %}",
    "{% macro m(a) %}{{ caller(a + 1) }}{{ varargs }}{{ kwargs }}{% endmacro %}"
    "{% call(b) m(1, 2, c=3) %}<{{ b }}>{% endcall %}",
    "{% macro f(a, b=2) %}{% macro g() %}{{ a }}{{ b }}{% endmacro %}{{ g() }}{% endmacro %}"
    "{{ f(*[3, 4]) }}{{ f(**{'a': 5}) }}"
    "{% for i in 'xy' %}{% macro h() %}{{ i }}{% endmacro %}{{ h() }}{% endfor %}",
    "{% for x in [1, [2, [3]]] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}"
    "{% endfor %}{% for (a, b), c in [('pq', 1)] %}{{ b }}{{ c }}{% endfor %}",
    "{% for x in 1, 1, 2 %}{{ loop.cycle('a', 'b') }}{{ loop.changed(x) }}{{ loop.revindex }}"
    "{% endfor %}{% if 0 %}" + "{% elif 0 %}" * 99 + "{% else %}z{% endif %}",
    "{% set j = joiner('|') %}{% set c = cycler(1, 2) %}"
    "{% for i in 'abc' %}{{ j() }}{{ c.next() }}{% endfor %}{{ c.current }}",
    # Filters
    "{{ {20: 'b', 3: 'a'} | dictsort }} {{ {'a': 2, 'B': 1} | dictsort(true, reverse=true) }}"
    "{{ {'a': 2, 'b': 1} | dictsort(by='value') }} {{ dict({'a': 1}, b=2) }} {{ dict([(1, 2)]) }}",
    "{% set x = [{'n': 2, 'k': 'a'}, {'n': 1, 'k': 'B'}, {'n': 1, 'k': 'A'}] %}"
    "{{ x | sort(attribute='n,k') }} {{ x | sort(attribute='n', reverse=true) }}"
    "{{ x | sum(attribute='n') }} {{ x | max(attribute='k') }} {{ x | join('', 'k') }}"
    "{% for g in x | groupby('k') %}{{ g.grouper }}{{ g.list | length }}{% endfor %}"
    "{{ x | map(attribute='z', default=0) | list }} {{ x | unique(attribute='n') | list }}",
    "{{ [4, 2] | min }} {{ ['b', 'A'] | sort }} {{ [] | max }} {{ -2.5 | abs }} {{ -3 | abs }}"
    "{{ range(5) | batch(2, 0) | list }} {{ range(5) | slice(2, 9) | list }} {{ 'ab' | last }}",
    "{{ ['7', ' -8 ', '1.9', 'x', none, 2.7, true] | map('int') | list }} {{ 'ff' | int(0, 16) }}"
    "{{ ['0.5', '1e2', 'x', 3, []] | map('float') | list }} {{ 'x' | int(-1) }}",
    "{{ 2.5 | round }} {{ 2.675 | round(2) }} {{ 7 | round }} {{ 1.21 | round(1, 'ceil') }}"
    "{{ 150 | round(-2) }} {{ 1.29 | round(1, 'floor') }}",
    r"{{ 'a\n\nb\n' | indent(2) }}|{{ 'a\r\n\nb' | indent('>', true, true) }}|{{ '' | indent }}",
    "{{ \"it's a-b(é\" | title }} {{ 'a b_c, d' | wordcount }} {{ 'ab' | center(5) }}|"
    "{{ 'one two three four' | truncate(12, leeway=0) }} {{ 'abcdefghijk' | truncate(5, true) }}"
    "{{ 'a b/é' | urlencode }} {{ {'a b': 'c/'} | urlencode }} {{ 12 | replace(1, 3) }}",
    "{{ '<a>' | e | e }} {{ '<' | safe + '\"' }} {{ '&' + 1 | safe }} {{ '<' | safe ~ '<' }}"
    "{{ '<' | safe | forceescape }} {{ 'a' | safe is escaped }} {{ {'a': 1} | attr('a') }}",
    "{{ {'b': 'é🙂', 'a': (1, 2)} | tojson(ensure_ascii=true, sort_keys=true) }}"
    r"{{ [1] | tojson(indent='\t') }} {{ ['\u00a0\u200d\x7f'] }} {{ '\x7f\x01' | tojson }}",
    "{% set g = [0] | select %}{{ 'true' if g }} {% set h = [1, 2] | map('string') %}"
    "{{ h | first }}{{ h | list }}{{ h | list }} {{ [1, 2] | reverse | list }}",
    # Tests and methods
    "{{ [1 is sameas true, none is sameas none, 6 is divisibleby 3, 'a1' is lower, 'a' is upper,"
    "range is callable, 'e' is filter, 'odd' is test, 2 is greaterthan 1, 'a'.split is defined] }}",
    r"{{ ' a  b\u3000c '.split() }} {{ ' a b c '.split(none, 1) }} {{ 'a,b,c'.rsplit(',', 1) }}"
    r"{{ 'a\r\nb\n'.splitlines() }} {{ 'a=b=c'.rpartition('=') }} {{ 'a'.partition('=') }}",
    "{{ ['éab'.find('b'), 'abab'.rfind('a'), 'abab'.index('a', 1), 'a'.find('x')] }}"
    "{{ 'aa'.count('a') }}"
    "{{ 'ab'.removeprefix('a') }} {{ 'ab'.removesuffix('b') }} {{ 'ab'.replace('', '-') }}"
    "{{ [1, 2, 1].count(1) }} {{ [1, 2].index(2) }} {{ 'abc'.startswith('b', 1) }}",
    "{{ 'straße É'.upper() }} {{ 'ÉÀ'.lower() }} {{ 'é1a bC'.title() }} {{ 'aB'.swapcase() }}"
    "{{ '-5'.zfill(4) }}|{{ 'a'.ljust(3, '.') }}|{{ 'a'.rjust(2) }}|"
    "{% for w in range(6) %}{{ 'a'.center(w, '.') }}{{ 'ab'.center(w, '.') }}{% endfor %}"
    "{% for s in ['', '12', 'é', 'a1', ' '] %}"
    "{{ [s.isdigit(), s.isalpha(), s.isalnum(), s.isspace(), s.isascii()] }}{% endfor %}",
]
LANGUAGE_VARIABLES = CONVERSATIONS[-1] | {"numbers": [1e16, 1e15, 1e-5, 0.1, -0.0, -(2**63)]}

GROWING_LOOP = (
    "{% set n = namespace(v=[1]) %}{% for i in range(99) %}{% set n.v = NEXT %}{% endfor %}"
)
# By a part of the expected error message.
INVALID_TEMPLATES = {
    "line 2: No": "\n{{ raise_exception('No') }}",
    "'x' is undefined": "{{ x.y }}",
    "expected endif": "{% if 1 %}",
    "expected endraw": "{% raw %}",
    "unterminated": "{{ 'a }}",
    "'include'": "{% include 'a' %}",
    "'urlize'": "{{ 'a' | urlize }}",
    "'append'": "{{ [].append(1) }}",
    "division by zero": "{{ 1 % 0 }}",
    "64 bits": "{{ 2 ** 64 }}",
    "more fields": "{{ '{} {}'.format(1) }}",
    "does not take": "{% macro f() %}{% endmacro %}{{ f(1) }}",
    "end of the scope": "{% set n = namespace() %}{% with %}{% macro f() %}{% endmacro %}"
    "{% set n.f = f %}{% endwith %}{{ n.f() }}",
    "nests too deeply": "{{ " + "(" * 9999 + " }}",
    "line 1: the template nests": "{{ 1" + "+1" * 9999 + " }}",
    "recurses": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "template recurses": "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
    "values nest": GROWING_LOOP.replace("NEXT", "[n.v]"),
    "16 MiB": GROWING_LOOP.replace("NEXT", "[n.v, n.v]"),
    "cannot be stored": GROWING_LOOP.replace("NEXT", "n"),
    "a loop or a cycler": GROWING_LOOP.replace("NEXT", "loop"),
    "output exceeds": "{% for i in range(9999) %}{{ 'abcdefgh' * 999 }}{% endfor %}",
    "timeout": "{% for i in range(99999) %}" * 2 + "{% endfor %}" * 2,
}


class GenerationTag(Extension):
    """transformers' tag around the assistant's text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser):
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


def list_generator(value):
    if not isinstance(value, Generator):
        raise TypeError(f"{type(value)} is not JSON serializable")
    return list(value)


@functools.cache
def compile_template(source):
    """With transformers' settings."""

    def raise_exception(message):
        raise TemplateError(message)

    def dump_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
        # Unlike transformers, rlxc serialises a generator as a list.
        return json.dumps(value, ensure_ascii=ensure_ascii, default=list_generator, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = dump_json
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment.from_string(source)


def render_with_jinja2(template, conversation):
    defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
    defaults |= {"bos_token": "<s>", "eos_token": "</s>"}
    return compile_template(template).render(defaults | conversation)


def read_published_template(name):
    return shared(f"data/chat-templates/{name}.jinja").read_text()
