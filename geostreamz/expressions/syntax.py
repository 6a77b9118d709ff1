"""From the text of an expression to a syntax tree of bounded size."""

import ast
import re
import warnings

from geostreamz.messages import Error

MOST_CHARACTERS = 10_000
MOST_DEPTH = 100
_MOST_QUOTED = 80

_TOKEN = re.compile(
    r"""
      (?P<text>   [rR]? (?: '(?:[^'\\\n]|\\.)*' | "(?:[^"\\\n]|\\.)*" ) )
    | (?P<quoted> `[^`]*` )
    | (?P<space>  \s+ | \#[^\n]* )
    | (?P<word>   [^\W\d]\w* )
    | (?P<number> [0-9][0-9A-Za-z_]* )
    | (?P<sign>   && | \|\| | <> | =[<>] | [=!<>]=+ | . )
    """,
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = {"and", "or", "not", "in", "is", "if", "else", "None", "True", "False"}
# As words, these bind more loosely than comparisons, so `a > 1 & b < 2` means what it seems to.
_AS_WORDS = {"&": " and ", "|": " or ", "~": " not "}
_WRONG_SIGNS = {
    "=": "write == to compare",
    "===": "write == to compare",
    "!==": "write != for 'not equal'",
    "<>": "write != for 'not equal'",
    "=>": "write >= for 'at least'",
    "=<": "write <= for 'at most'",
    "&&": "write `and` in place of &&",
    "||": "write `or` in place of ||, or + to join text",
    "!": "write `not` in place of !",
    "^": "write ** for a power",
    "?": "write a choice as `a if condition else b`",
    "'": "a ' is not closed. Text that holds one goes in double quotes",
    '"': 'a " is not closed. Text that holds one goes in single quotes',
    "`": "a backtick is not closed",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "write straight quotes (' or \") in place of curly ones"),
}
_SQL_WORDS = {
    **{word: f"write `{word}` in lower case" for word in ("and", "or", "not", "in", "if", "else")},
    "is": "write `is None` or `is not None`",
    "like": "for LIKE, write `'part' in field`, startswith() or endswith()",
    "between": "for BETWEEN, write `low <= field <= high`",
    "case": "for CASE, write `a if condition else b`",
}


def quote(text: str) -> str:
    """Return a piece of an expression as a message shows it."""
    line = " ".join(text.strip().splitlines())
    line = line if len(line) <= _MOST_QUOTED else line[:_MOST_QUOTED] + "..."
    return line if line.startswith("`") and line.endswith("`") and line.count("`") == 2 else f"`{line}`"


def spell(name: str) -> str:
    """Return a field's name as an expression must write it."""
    return name if re.fullmatch(r"[^\W\d]\w*", name) and name not in _KEYWORDS else f"`{name}`"


class ExpressionText:
    """The text of an expression and its tree.

    Python parses a rewritten copy, on one line, in which a stand-in takes the place of each name.
    That lets a field be called ``class``, and keeps Python from normalising letters such as µ.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise Error(f"an expression is text, such as 'SOG > 5', not {type(text).__name__}.")
        if len(text) > MOST_CHARACTERS:
            raise Error(f"the expression has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}.")
        self._text = text
        self._names: dict[str, str] = {}
        self._tokens = [token for token in _TOKEN.finditer(text) if token.lastgroup != "space"]
        if not self._tokens:
            raise Error("the expression is empty.")
        self._token_at: list[re.Match[str]] = []  # by byte of the rewritten copy
        self.tree = self._parse(self._rewrite())
        _check_depth(self.tree)

    def name(self, stand_in: str) -> str:
        """Return the name that was written where the tree has `stand_in`."""
        return self._names.get(stand_in, stand_in)

    def text_of(self, node: ast.expr) -> str:
        """Return the part of the text that `node` came from."""
        last = self._token_at[(node.end_col_offset or 0) - 1]
        return self._text[self._token_at[node.col_offset].start() : last.end()]

    def is_bracketed(self, node: ast.expr) -> bool:
        """Tell whether a round bracket opens just before `node`."""
        place = self._tokens.index(self._token_at[node.col_offset])
        return place > 0 and self._tokens[place - 1].group() == "("

    def _rewrite(self) -> bytes:
        rewritten = bytearray()
        previous = None
        for token in self._tokens:
            word, kind = token.group(), token.lastgroup
            if previous and kind == previous.lastgroup == "text":
                # Python would join them in silence: 'O''Brien', or a list that lacks a comma.
                raise self._unreadable(
                    "two pieces of text stand side by side. Put a comma or + between them, "
                    "or use the other kind of quote round text that holds one"
                )
            if word in _WRONG_SIGNS:
                raise self._unreadable(_WRONG_SIGNS[word])
            if kind == "quoted" or (kind == "word" and word not in _KEYWORDS):
                stand_in = f"_{len(self._names)}"
                self._names[stand_in] = word.strip("`")
                word = f" {stand_in} "
            gap = " " if previous and previous.end() < token.start() else ""
            piece = (gap + _AS_WORDS.get(word, word)).encode(errors="backslashreplace")
            piece = piece if rewritten else piece.lstrip()
            rewritten += piece.replace(b"\\\n", b"")
            self._token_at += [token] * (len(rewritten) - len(self._token_at))
            previous = token
        return bytes(rewritten)

    def _parse(self, rewritten: bytes) -> ast.expr:
        try:
            with warnings.catch_warnings(action="ignore"):  # of escapes such as '\d', which stay as written
                return ast.parse(rewritten, mode="eval").body
        except (RecursionError, MemoryError):
            raise _too_deep() from None
        except (SyntaxError, ValueError) as error:
            raise self._unreadable(self._diagnose(str(getattr(error, "msg", error)))) from None

    def _diagnose(self, complaint: str) -> str:
        if "too many nested" in complaint:
            raise _too_deep()
        words = [token.group() for token in self._tokens if token.lastgroup == "word"]
        for word in words:
            if word not in _KEYWORDS and word.lower() in _SQL_WORDS:
                return _SQL_WORDS[word.lower()]
        for word in words:
            if word in ("lambda", "for", "import"):
                return f"`{word}` is not part of the expression language"
        if complaint.startswith("invalid syntax"):
            return "look for a missing value or operator. A name with spaces or signs goes in backticks"
        if complaint.startswith("leading zeros"):
            return "a number cannot begin with 0. Text and dates go in quotes"
        return complaint.rstrip(".")

    def _unreadable(self, advice: str) -> Error:
        return Error(f"cannot read {quote(self._text)}: {advice}.")


def _too_deep() -> Error:
    return Error(
        f"the expression is nested more than {MOST_DEPTH} deep. "
        "Split it over several fields, or write `field in [...]` in place of many `or`."
    )


def _check_depth(tree: ast.expr) -> None:
    level: list[ast.AST] = [tree]
    for _ in range(MOST_DEPTH):
        level = [part for node in level for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        if not level:
            return
    raise _too_deep()
