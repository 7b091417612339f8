// Colours for code: comments, strings, numbers and keywords. It knows families of languages, not their grammars.

const HASH_COMMENT = /(?<!\S)#.*/;
const SLASH_COMMENT = /\/\/.*|\/\*[^]*?(?:\*\/|$)/;
const STRING = /"(?:[^"\\\n]|\\.){0,2000}"|'(?:[^'\\\n]|\\.){0,2000}'/;
const LONG_STRING = /"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)/;
const CHARACTER_OR_STRING = /"(?:[^"\\\n]|\\.){0,2000}"|'(?:[^'\\\n]|\\.)'/; // A lone quote is a lifetime in Rust.
const NUMBER = /\b\d[\w.]*/;

const FAMILIES = [
  {
    names: "python py python3",
    comment: HASH_COMMENT,
    strings: [LONG_STRING, STRING],
    keywords: `False None True and as assert async await break class continue def del elif else except finally for
      from global if import in is lambda nonlocal not or pass raise return try while with yield`,
  },
  {
    names: "javascript js jsx typescript ts tsx json jsonc php",
    comment: SLASH_COMMENT,
    strings: [/`[^`]*`/, STRING],
    keywords: `async await break case catch class const continue default do else export extends false finally for
      from function if import in instanceof interface let new null of return static switch this throw true try type
      typeof undefined var while yield`,
  },
  {
    names: "c cpp c++ cuda csharp cs java kotlin swift go rust rs",
    comment: SLASH_COMMENT,
    strings: [CHARACTER_OR_STRING],
    keywords: `auto bool break case catch char class const constexpr continue default defer do double else enum
      extends false float fn for fun func if impl import in include int interface let long loop match mut namespace
      new nil null nullptr package private protected pub public range return self static struct switch template this
      throw trait true try type typename unsigned use using val var void while`,
  },
  {
    names: "bash sh shell zsh yaml yml toml dockerfile",
    comment: HASH_COMMENT,
    strings: [STRING],
    keywords: "case do done elif else esac export false fi for function if in local return then true while",
  },
  {
    names: "sql",
    comment: /--.*/,
    strings: [STRING],
    flags: "i",
    keywords: `and as by create delete desc distinct from group having in inner insert into join left limit not null
      on or order select set table update values where with`,
  },
];

const PATTERNS = new Map(
  FAMILIES.flatMap(({ names, comment, strings, keywords, flags = "" }) => {
    const kinds = {
      comment: comment.source,
      string: strings.map((pattern) => pattern.source).join("|"),
      number: NUMBER.source,
      keyword: String.raw`(?<![\w.-])(?:${keywords.replace(/\s+/g, "|")})\b`,
    };
    const source = Object.entries(kinds).map(([kind, part]) => `(?<${kind}>${part})`).join("|");
    return names.split(" ").map((name) => [name, new RegExp(source, `g${flags}`)]);
  }),
);

// Gives an Excerpt as nodes and leaves, as in markdown.js.
export function highlight(code, language) {
  const pattern = PATTERNS.get(language.toLowerCase());
  const parts = [];
  let done = 0;
  for (const { 0: text, index, groups } of pattern ? code.text.matchAll(pattern) : []) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    parts.push(code.ranges(done, index));
    done = index + text.length;
    parts.push({ tag: "span", attributes: { class: kind }, children: code.ranges(index, done) });
  }
  return [...parts, code.ranges(done)].flat();
}
