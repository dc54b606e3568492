"""The protos still have every message, field and RPC that has been released, unchanged."""

import pytest

from schemas import compiled, lines_of, missing
from stored import Stored

EXAMPLE = """
syntax = "proto3";
package p;
option java_package = "io.p";
enum Kind { KIND_NONE = 0; KIND_ONE = 1; }
message Empty {}
message M {
  int32 plain = 1;
  optional double maybe = 2;
  repeated int64 many = 3;
  oneof choice { string first = 4; Kind second = 5; }
  map<string, int32> table = 6;
  message Inner { bytes deep_down = 1; }
  Inner inner = 7;
}
service S { rpc One(M) returns (M); rpc Many(stream M) returns (stream M); }
"""


def lines_in(folder, text, file="example.proto"):
    (folder / file).write_text(text)
    lines = lines_of(compiled(folder))
    (folder / file).unlink()
    return lines


def lost_by(folder, old, new):
    assert EXAMPLE.count(old) == 1
    return missing(lines_in(folder, EXAMPLE), lines_in(folder, EXAMPLE.replace(old, new)))


def test_nothing_that_was_released_has_changed():
    released = Stored().schema()
    assert any(line.startswith("rpc lanewise.v1.Lanewise.Run(") for line in released)
    assert missing(released, lines_of(compiled())) == []


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("int32 plain = 1;", "", "field p.M.plain"),
        ("int32 plain = 1;", "reserved 1;", "field p.M.plain"),
        ("plain = 1", "plain = 9", "field p.M.plain"),
        ("plain = 1", 'simple = 1 [json_name = "plain"]', "field p.M.plain"),
        ("int32 plain", "sint32 plain", "field p.M.plain"),
        ("int32 plain", "optional int32 plain", "field p.M.plain"),
        ("int32 plain", "repeated int32 plain", "field p.M.plain"),
        ("int32 plain = 1;", "oneof other { int32 plain = 1; }", "field p.M.plain"),
        ("optional double", "double", "field p.M.maybe"),
        ("repeated int64", "int64", "field p.M.many"),
        ("Kind second = 5; }", "} Kind second = 5;", "field p.M.second"),
        ("oneof choice", "oneof other", "field p.M.first"),
        ("Inner inner", "Empty inner", "field p.M.inner"),
        ("map<string, int32>", "map<string, int64>", "field p.M.TableEntry.value"),
        ("deep_down = 1", 'deep_down = 1 [json_name = "deep"]', "field p.M.Inner.deep_down"),
        ("message Empty {}", "", "message p.Empty"),
        ("KIND_ONE = 1;", "", "value p.Kind.KIND_ONE"),
        ("KIND_ONE = 1", "KIND_ONE = 2", "value p.Kind.KIND_ONE"),
        ("KIND_ONE", "KIND_FIRST", "value p.Kind.KIND_ONE"),
        ("rpc One(M) returns (M);", "", "rpc p.S.One"),
        ("One(M)", "One(Empty)", "rpc p.S.One"),
        ("returns (M)", "returns (Empty)", "rpc p.S.One"),
        ("One(M)", "One(stream M)", "rpc p.S.One"),
        ("returns (stream M)", "returns (M)", "rpc p.S.Many"),
        ("service S", "service T", "rpc p.S.One"),
        ("package p;", "package q;", "enum p.Kind"),
        ('"io.p"', '"com.p"', "option example.proto java_package"),
    ],
)
def test_a_break_is_caught(tmp_path, old, new, lost):
    assert lost_by(tmp_path, old, new)[0].startswith(lost)


def test_moving_to_another_file_is_caught(tmp_path):
    lost = missing(lines_in(tmp_path, EXAMPLE), lines_in(tmp_path, EXAMPLE, "other.proto"))
    assert "message p.M in example.proto" in lost


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("int32 plain = 1;", "optional bool added = 9; int32 plain = 1;"),
        ("int32 plain = 1;", "oneof added { bool flag = 9; } int32 plain = 1;"),
        ("plain = 1", "plain = 1 [deprecated = true]"),
        ("string first", "bool added = 9; string first"),
        ("KIND_ONE = 1;", "KIND_ONE = 1; KIND_TWO = 2;"),
        ("KIND_ONE = 1;", "option allow_alias = true; KIND_ONE = 1; KIND_FIRST = 1;"),
        ("message Empty {}", "message Added {} /* A comment. */ message Empty { M added = 1; }"),
        ("service S {", "service Added {} service S { rpc Added(Empty) returns (M);"),
    ],
)
def test_an_addition_is_allowed(tmp_path, old, new):
    assert lost_by(tmp_path, old, new) == []
