"""What is easier to settle before parsing."""

from sqlglot.tokenizer_core import Token, TokenType

KEPT = "pg__"
"""Before a function's name, keeps sqlglot from translating the call in its own way."""

_KEPT_CALLS = {"to_char", "to_date", "to_timestamp", "date_bin", "div", "format", "regexp_matches"}
_BYTE_ORDER = {"default", "c", "posix", "ucs_basic"}


def plain_tokens(tokens: list[Token]) -> list[Token]:
    """Without `pg_catalog.`, `OPERATOR(...)` round an operator, and the collations that change nothing."""
    tokens = _unqualified(tokens)
    plain, at = [], 0
    while at < len(tokens):
        token, ahead = tokens[at], tokens[at + 1 : at + 6]
        kinds = [next_.token_type for next_ in ahead]
        is_call = kinds[:1] == [TokenType.L_PAREN]
        if token.token_type is TokenType.OPERATOR and is_call and TokenType.R_PAREN in kinds:
            end = kinds.index(TokenType.R_PAREN)
            plain += ahead[1:end]
            at += end + 1
        elif token.token_type is TokenType.COLLATE and ahead and ahead[0].text.lower() in _BYTE_ORDER:
            at += 1
        else:
            if is_call and token.text.lower() in _KEPT_CALLS and token.token_type is not TokenType.STRING:
                token.text, token.token_type = KEPT + token.text.lower(), TokenType.VAR
            elif token.text.lower() == "oid" and kinds[:2] == [TokenType.L_BRACKET, TokenType.R_BRACKET]:
                # sqlglot cannot read an array of oids.
                token.token_type = TokenType.UINT
            plain.append(token)
        at += 1
    return plain


def _unqualified(tokens: list[Token]) -> list[Token]:
    kept: list[Token] = []
    for token in tokens:
        if token.token_type is TokenType.DOT and kept and kept[-1].text.lower() == "pg_catalog":
            kept.pop()
        else:
            kept.append(token)
    return kept
