"""Rendering against jinja2 as transformers sets it up."""

import json
import random

import jinja2
import pytest
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Café 'x' \"y\" <b>\n\t🦜 \\ \x01\x7f\xa0"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}],
    },
    {"role": "tool", "content": "42"},
    {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nIt is "},
]
VARIABLES = {
    "d": {"b": 1, "A": [], "items": {}, "c": [1.0, 1e16, 1e-5, -0.25, None, True, 2**64 - 1, {"x": "é"}]},
    "s": " héllo wörld-wide (web) ",
    "n": [3, 1, 2, 1],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 3 ** 2, 2 ** -1, -2 ** 2, 7.5 // 2, -7.5 % 2
1_000, 1e3, 1.5E-7, true + 1, 'ab' * 2, 2 * [0], [1] + [2], (1,) + (2,), (), 1 ~ 'a' ~ none ~ missing
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, [1] == (1,), 'a' <= 'b', [1, 2] >= [1], {'a': 1} == {'a': 1.0}
'll' in s, '' in s, 4 not in n, 'b' in d, 1 in missing, not 1 in n, missing == missing, missing != none
0 or 'x', 'y' or 1, '' and 1, 1 and [], not [], 1 if 0 else 2 if 0 else 3, (1 if 0) is defined
'\n\t\\\'\x41\u00e9\U0001F99C\101\q' "b", {'a': {'b': 1}}, {1: 2, 1: 3}, "%s=%d%%" % ('a', 2)
n[0], n[-1], n[9] is defined, n.1, n[1:], n[:-1], n[::-1], n[-9:9:2], n[3:0:-2], n[2:1], s[2], s[2:4], s[::-2]
d, messages, d.b, d['c'][7].x, d.no is defined, none.x is defined, d['items'], d.items is mapping
d.get('b'), d.get('no'), d.get('no', 5), d.keys() | list, d.values() | list, d.items() | list
s.strip(), s.lstrip(' hé'), s.rstrip(), s.upper(), s.title(), 'aB c'.capitalize(), 'ÉA'.lower(), 'ß' | upper
s.split(), s.split(' '), s.split('l', 1), s.split(none, 1), ''.split(), s.find('w'), s.find('?')
s.startswith(' h'), s.endswith(('x', ' ')), s.replace('l', 'L', 2), 'éb'.replace('', '-'), '-'.join('ab')
'{} {{}} {x} {}'.format(1, 'b', x=none), '{1}{0}'.format('a', 'b'), '%s!' | format(n)
d | tojson, messages | tojson(ensure_ascii=true), d | tojson(indent=2), {1: (2,), none: 3} | tojson(indent=0)
d | tojson(separators=(',', ':'), sort_keys=true), s | tojson, [] | tojson(indent='\t')
s | trim, s | length, s | title, s | capitalize, 5 | string, none | trim, missing | length
s | replace('l', 1), -3 | abs, -1.5 | abs, n | sum, n | max, n | min
missing | default('x'), '' | default('x'), '' | d('x', true), none | default('x'), missing | default
'12' | int, ' -3.9' | int, 'x' | int(7), 2.9 | int, none | int, '1.5' | float, 'x' | float
'a\nb\n\nc\r\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> '), '' | indent(first=true)
('<' + '>' | safe + '&') | join, '<\'"' | e | join, '<' ~ '>' | safe
[('<' | safe).strip() + '<', ('a<' | safe)[1:] + '<', ('a b' | safe).split()[0] + '<'] | join
('<' | safe * 2 + '<') | list, (('a' | safe).replace('a', '<') + '<') | list
('-' | safe).join('<>') | list, ('%s' | safe % '<') | list
'ﬁ ŉ ẞ İ ǆ'.upper(), 'İ ẞ ΟΔΟΣ ΣΑΣ Σ'.lower(), 'ßa ǆa ﬁa'.title(), 'ßA'.capitalize()
n | first, n | last, [] | first is defined, s | last, n | reverse | list, s | reverse
n | sort, ['b', 'A', 'a'] | sort(reverse=true), n | unique | list, d | dictsort, d | items | list, d | list
n | join(', '), messages | join('/', attribute='role'), messages | sort(attribute='role') | last
messages | map(attribute='role') | map('upper') | list, messages | map(attribute='no', default=1) | list
messages | selectattr('role', 'equalto', 'user') | list, messages | rejectattr('content') | list | length
messages | selectattr('tool_calls', 'defined') | map(attribute='tool_calls.0.function.name') | first
n | select('odd') | list, n | reject('in', [1, 2]) | list, n | select('>', 1) | list, 1 if [] | select else 0
range(3) | list, range(1, 3) | list, range(5, 0, -2) | list, dict(a=1), dict([('a', 2)]), namespace(a=1).a
s is string, d is mapping, d is sequence, s is iterable, 1 is iterable, missing is iterable, true is number
true is integer, 1.0 is float, 1 is boolean, 1 is true, false is false, none is not none, 4 is divisibleby 2
0 is sameas false, none is sameas none, 2 is even, range is callable, tools, documents, strftime_now('%%')
""".strip().splitlines()

STATEMENTS = [
    "{% for x in n if x > 1 %}{{ loop.index, loop.index0, loop.first, loop.last, loop.length }}{% endfor %}",
    "{% for x in n %}{{ loop.previtem }}<{{ loop.nextitem }}{{ loop.revindex, loop.revindex0 }}{% endfor %}",
    "{% for x in n %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in n %}a{% else %}b{% endfor %}",
    "{% for x in n %}{% continue %}{% else %}b{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}",
    "{% set x = 0 %}{% for i in n %}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% set ns = namespace(x=0) %}{% for i in n %}{% set ns.x = ns.x + i %}{% endfor %}{{ ns.x }}",
    "{% set ns = namespace(x=0) %}{% for i in [1, 1, 3, 2, 4] if i > ns.x %}{% set ns.x = i %}"
    "{{ i, loop.index }}{% endfor %}",
    "{% if 1 %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}{% set messages = messages[1:] %}{{ messages }}",
    "{% set x | upper %}a{% set y = 1 %}{{ y }}{% endset %}{{ x }}{{ y }}{% filter trim %} b {% endfilter %}",
    "{% macro f(a, b=a + 1, c=0) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(1, c=5) | length }}",
    "{% macro f(i) %}{{ i }}{{ f(i - 1) if i }}{{ z }}{{ x }}{% endmacro %}{% set z = '.' %}"
    "{% for x in [3] %}{{ f(x) }}{% endfor %}",
    "{% set g = n | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "a\n  {% generation %}\n  {{ s }}\n  {% endgeneration %}\nb\r\nc\rd\n\n",
    "{% if false %}{{ s | no_such_filter }}{% endif %}{ {{ '}}' }} %} {{ {'a': {'b': 1}} }}",
    "{% raw %}Answer as {{json}}.{% endraw %} {{ messages[0].content }}{% raw %}{% endraw %}",
    "{%raw%}{% raw %}{# {{ '{% endraw x %}{% endrawn %}{ % endraw %}{%{%\nendraw\n%}{{ raw }}",
    "{% for x in n %}{% raw %}{% endfor %}{% endraw %}{% endfor %}{# {% raw %} #}{{ '{% raw %}' }}",
]

FAILING = [
    *("missing.x", "missing[0]", "missing + 1", "missing()", "'a' + 1", "'a' + none", "1 / 0", "1 in s"),
    *("1 < 'a'", "none | length", "n | select | length", "n.append(1)", "d.pop('b')", "missing | tojson"),
    *("none | list", "s.split('')", "n[::0]", "range(100001)", "1 +", "(1", "'a", "s | nope", "s is nope"),
]


def expected(source, messages=MESSAGES, **options):
    return render_jinja_template([messages], chat_template=source, **VARIABLES, **options)[0][0]


@pytest.fixture
def render(driver, tmp_path):
    def call(source, messages=MESSAGES, **options):
        (tmp_path / "chat_template.jinja").write_bytes(source.encode())
        return driver(tmp_path, messages=messages, variables=VARIABLES, **options)

    return call


@pytest.mark.parametrize("source", ["{{ " + line + " }}" for line in EXPRESSIONS] + STATEMENTS)
def test_language(render, source):
    assert render(source) == {"text": expected(source)}


@pytest.mark.parametrize("expression", FAILING)
def test_what_jinja_refuses_fails_with_its_line(render, expression):
    source = "a\n{# \n #}\n{{ " + expression + " }}\nb"
    with pytest.raises((jinja2.TemplateError, TypeError, ValueError, ArithmeticError)):
        expected(source)
    assert "line 4: " in render(source)["error"]


@pytest.mark.parametrize("tags", ["{% raw %}\n{{ a }}", "{% raw +%}{% endraw %}", "{% endraw %}"])
def test_a_faulty_raw_block_fails_with_its_line(render, tags):
    source = "{% raw %}\n\n{% endraw %}\n" + tags
    with pytest.raises(jinja2.TemplateSyntaxError):
        expected(source)
    assert "line 4: " in render(source)["error"]


def test_white_space_control(render):
    rng = random.Random(3)

    def fragment():
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = ["{%" + left + " set a = 1 " + right + "%}", "{#" + left + " c " + right + "#}"]
        return rng.choice([*tags, "{{" + left + " 1 " + right.strip("+") + "}}", *" \t\n\nx\xa0", "\r\n"])

    for _ in range(300):
        source = "".join(fragment() for _ in range(8))
        assert render(source) == {"text": expected(source)}, ascii(source)


def test_white_space_control_of_raw_blocks(render):
    rng = random.Random(4)

    def text():
        return "".join(rng.choices([*" \t\n\nx\xa0", "\r\n", "{{ 1 }}"], k=rng.randrange(4)))

    for _ in range(300):
        signs = rng.choices(["", "", "-", "+"], k=4)
        opener = "{%" + signs[0] + " raw " + signs[1].strip("+") + "%}"
        source = text() + opener + text() + "{%" + signs[2] + " endraw " + signs[3] + "%}" + text()
        assert render(source) == {"text": expected(source)}, ascii(source)


@pytest.mark.parametrize("step", ["", " | trim"])
@pytest.mark.parametrize("content", ["It is", "It is \n", "", "CONTINUE_FINAL_MESSAGE_TAG x"])
def test_continue_final_message(render, step, content):
    source = "{% for m in messages %}<{{ m.role }}> {{ m.content" + step + " }}<end>{% endfor %}"
    options = {"messages": [*MESSAGES[:2], {"role": "assistant", "content": content}]}
    options["continue_final_message"] = True
    assert render(source, **options) == {"text": expected(source, **options)}


@pytest.mark.parametrize("add_generation_prompt", [False, True])
def test_default_model(driver, default_tokenizer_folder, add_generation_prompt):
    reference = AutoTokenizer.from_pretrained(default_tokenizer_folder)
    options = {"add_generation_prompt": add_generation_prompt}
    for messages in (MESSAGES[:2], MESSAGES[1:2]):
        answer = driver(default_tokenizer_folder, messages=messages, variables={}, **options)
        assert answer == {"text": reference.apply_chat_template(messages, tokenize=False, **options)}


@pytest.mark.parametrize("variables", [{}, {"tools": [{"name": "f"}]}, {"bos_token": "mine"}])
def test_named_templates_and_special_tokens(driver, default_tokenizer_folder, tmp_path, variables):
    tokens = "{{ bos_token, eos_token, unk_token is defined, pad_token is defined, image_token }}"
    config = {
        "tokenizer_class": "GPT2Tokenizer",
        "eos_token": {"__type": "AddedToken", "content": "<|im_end|>"},
        "unk_token": None,
        "image_token": "<image>",
        "chat_template": [{"name": name, "template": name + tokens} for name in ("default", "tool_use")],
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").symlink_to(default_tokenizer_folder / "tokenizer.json")
    text = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(MESSAGES, tokenize=False, **variables)
    assert driver(tmp_path, messages=MESSAGES, variables=variables) == {"text": text}
