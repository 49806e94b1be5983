"""YAML text to plain data, keeping each key's line and each number's exact digits."""

import re
from decimal import Decimal
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from privsql.errors import PolicyError
from privsql.policy import scalars
from privsql.policy.faults import KeyPath, Origin

_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d+)([eE][-+]?\d{1,9})?")
_MAX_DEPTH = 12


def read_document(path: Path) -> tuple[object, Origin]:
    try:
        root = YAML(typ="safe", pure=True).compose(path.read_bytes())
    except OSError as error:
        raise PolicyError(f"{path}: cannot read the policy: {error.strerror}. Check the path.") from None
    except MarkedYAMLError as error:
        start = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise PolicyError(
            f"{path}:{error.problem_mark.line + 1}: this is not valid YAML: {error.problem}{start}. "
            "Use plain spaces, not tabs or no-break spaces. Close every bracket, "
            "and quote text that holds : # * { or [."
        ) from None
    except (YAMLError, RecursionError, AssertionError):  # ruamel asserts on an unknown %YAML version
        raise PolicyError(f"{path}:1: this is not a YAML text. Save the policy as UTF-8.") from None
    lines: dict[KeyPath, int] = {}
    origin = Origin(path, lines)

    def convert(node: Node, at: KeyPath) -> object:
        lines.setdefault(at, node.start_mark.line + 1)
        if len(at) > _MAX_DEPTH:
            raise origin.error([(at[:3], "this is nested too deeply, or an alias contains itself.")])
        if isinstance(node, SequenceNode):
            return [convert(item, (*at, i)) for i, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return mapping(node, at)
        try:
            return _scalar(node)
        except ValueError as error:
            raise origin.error(
                [(at, f"cannot read {node.value!r}: {error}. If it is text, quote it.")]
            ) from None

    def mapping(node: MappingNode, at: KeyPath) -> dict[str, object]:
        found: dict[str, object] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise origin.error([(at, "a key must be a plain name. Remove the extra brackets.")])
            here, first = (*at, key.value), lines.get((*at, key.value))
            lines[here] = key.start_mark.line + 1
            if key.value in found:
                raise origin.error([(here, f"this is given twice, first on line {first}. Keep one.")])
            found[key.value] = convert(item, here)
        merged = found.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise origin.error([((*at, "<<"), "expected the alias of a mapping, such as *defaults.")])
            found = found | {key: item for key, item in defaults.items() if key not in found}
        return found

    return (None if root is None else convert(root, ())), origin


def _scalar(node: Node) -> object:
    spelling: str = node.value
    match str(node.tag).removeprefix("tag:yaml.org,2002:"):
        case "null":
            return None
        case "bool":
            return spelling.lower() == "true"
        case "int" | "float":
            if spelling.lower().lstrip("+-") in (".inf", ".nan"):
                return Decimal(spelling.replace(".", ""))
            # 02139 is a code: reading it as 2139 would lose its zero.
            is_number = _NUMBER.fullmatch(spelling) and not re.match(r"0\d", spelling)
            return Decimal(spelling.replace("_", "")) if is_number else spelling
        case "timestamp":
            return scalars.moment(spelling)
        case "str" | "value" | "merge":
            return spelling
        case tag:
            raise ValueError(f"the tag {tag} has no meaning here")
