"""The Lua scripts: each declares what it uses, and an error in one names its file and line."""

import re
import struct
from importlib.resources import files
from io import BytesIO

import pytest
from redis import exceptions

from tokenfloor.store.connection import Script, connected
from tokenfloor.store.lua_loader import LuaFile, load

PACKAGES = ("tokenfloor.store", "tokenfloor.ratelimit")
GLOBALS = {"ARGV", "redis", "cjson", "cmsgpack", "math", "string", "table"}
GLOBALS |= {"ipairs", "pairs", "next", "select", "tonumber", "tostring", "type", "unpack"}
GETGLOBAL, SETGLOBAL = 5, 7  # opcodes of Lua 5.1


def lua_files(folder=""):
    return [
        LuaFile(package, folder + path.name.removesuffix(".lua"))
        for package in PACKAGES
        for path in (files(package) / "lua" / folder).iterdir()
        if path.name.endswith(".lua")
    ]


async def globals_in(db, source):
    """The global names that a script reads or sets, with their lines, from the bytecode that Redis compiles it to."""
    as_hex = "gsub('.', function(c) return ('%02x'):format(c:byte()) end)"
    dump = f"return (string.dump(assert(loadstring(ARGV[1]))):{as_hex})"
    stream = BytesIO(bytes.fromhex(await db.eval(dump, 0, source)))
    assert stream.read(12).startswith(b"\x1bLua\x51")

    def read(layout):
        return struct.unpack(layout, stream.read(struct.calcsize(layout)))[0]

    def string():
        return stream.read(read("N"))[:-1].decode()

    def many(item):
        return [item() for _ in range(read("i"))]

    def constant():
        return {0: lambda: None, 1: lambda: read("?"), 3: lambda: read("d"), 4: string}[read("B")]()

    def function():
        string(), stream.read(12)  # its source, first and last line, and sizes
        code, constants, inner = many(lambda: read("I")), many(constant), many(function)
        lines = many(lambda: read("i"))
        many(lambda: (string(), stream.read(8))), many(string)  # its locals and upvalues
        uses = zip(code, lines, strict=True)
        own = {(constants[word >> 14], line) for word, line in uses if word & 63 in (GETGLOBAL, SETGLOBAL)}
        return own.union(*inner)

    return function()


@pytest.fixture
def package(tmp_path, monkeypatch):
    """`package({name: source})` makes a package with these Lua files, and returns its name."""

    def make(sources):
        (tmp_path / name / "lua" / "lib").mkdir(parents=True)
        (tmp_path / name / "__init__.py").touch()
        for file, source in sources.items():
            (tmp_path / name / "lua" / f"{file}.lua").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return name

    name = f"lua_{tmp_path.name}"
    return make


async def test_no_script_uses_a_name_that_it_has_not_declared(redis_url):
    async with connected(redis_url) as db:
        assert await globals_in(db, "local a\nlocal function f() b = a + c end") == {("b", 2), ("c", 2)}
        for script in map(load, lua_files()):
            used = await globals_in(db, script.source)
            assert [f"{script.origins[line - 1]}: {name}" for name, line in used if name not in GLOBALS] == []


def test_every_require_is_used_and_names_only_what_its_module_has():
    required = set()
    for file in lua_files() + lua_files("lib/"):
        code = re.sub(r"--.*", "", file.read())
        for alias, store, name in re.findall(r"local (\w+) = require\('(store\.)?(\w+)'\)", code):
            required.add(module := LuaFile("tokenfloor.store" if store else file.package, f"lib/{name}"))
            assert re.search(rf"(?<!local )(?<![\w.']){alias}\b", code), f"{file} does not use {alias}"
            if name != "args":
                offered = re.findall(r"^(?:function )?\w+\.(\w+)", module.read(), re.MULTILINE)
                assert set(re.findall(rf"(?<![\w.]){alias}\.(\w+)", code)) <= set(offered), (file, alias)
    assert required == set(lua_files("lib/"))


def test_one_module_reads_the_clock():
    readers = [file for file in lua_files() + lua_files("lib/") if "'TIME'" in file.read()]
    assert readers == [LuaFile("tokenfloor.store", "lib/now")]


@pytest.mark.parametrize(
    ("arguments", "place"),
    [({"fault": "nil"}, "lib/faulty.lua:3"), ({"fault": "command"}, "lib/faulty.lua:4"), ({}, "main.lua:4")],
)
async def test_an_error_names_its_file_and_line(redis_url, package, arguments, place):
    name = package(
        {
            "main": "local args = require('store.args')\nlocal fail = require('faulty')\n"
            "fail(args.fault)\nreturn {} .. 1",
            "lib/faulty": "local now = require('store.now')\nreturn function(fault)\n"
            "  if fault == 'nil' then return now + nil end\n  if fault == 'command' then redis.call('GET') end\nend",
        }
    )
    async with connected(redis_url) as db:
        with pytest.raises(exceptions.ResponseError, match=f"{name}/lua/{place}\\b") as raised:
            await Script(name, "main")(db, **arguments)
    assert "user_script" not in str(raised.value)


async def test_a_module_that_two_files_require_runs_once(redis_url, package):
    name = package(
        {
            "main": "local a = require('a')\nlocal b = require('b')\nreturn cjson.encode({a, b})",
            "lib/a": "local b = require('b')\nreturn b",
            "lib/b": "return redis.call('INCR', 'runs')",
        }
    )
    async with connected(redis_url) as db:
        assert await Script(name, "main")(db) == [1, 1]


def test_modules_that_require_each_other_are_named(package):
    name = package(
        {"main": "local a = require('a')", "lib/a": "local b = require('b')", "lib/b": "local a = require('a')"}
    )
    with pytest.raises(ValueError, match=r"require each other: .*lib/a.lua -> .*lib/b.lua -> .*lib/a.lua"):
        load(LuaFile(name, "main"))
