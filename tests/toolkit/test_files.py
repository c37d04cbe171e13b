import base64
import os
import shutil
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from executor_pool import OutcomeUnknown, Registry, ToolError, toolkit
from executor_pool.testing import LocalPool
from executor_pool.toolkit import _files
from executor_pool.toolkit._root import Root

from .helpers import outcome


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    top = tmp_path_factory.mktemp("files")
    root = top / "root"
    (root / "sub").mkdir(parents=True)
    (top / "root-too").mkdir()
    (top / "secret").write_text("secret")
    (root / "sub" / "inner").write_text("inner")
    for name, target in {"up": top, "leak": "../secret", "dangling": "../new", "near": "sub", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    return root


@pytest.fixture(scope="module")
def local(root):
    registry = Registry()
    toolkit.list_files(registry, root, max_entries=2)
    toolkit.read_file(registry, root, max_bytes=10)
    toolkit.read_pdf(registry, root, max_bytes=100)
    toolkit.write_file(registry, root)
    toolkit.read_file(registry, root, name="read_common", shared=True)
    with LocalPool(registry) as pool:
        yield pool


def test_no_path_leads_out(local, root):
    for path in ("../secret", "up/secret", "leak", "dangling", "../root-too/x", str(root.parent / "secret"), "a\0"):
        for tool in ("read_file", "list_files", "read_pdf"):
            assert outcome(local.call(tool, {"path": path})) == "failed: path_not_allowed"
        written = local.call("write_file", {"path": path, "content": "x", "overwrite": True})
        assert outcome(written) == "failed: path_not_allowed"
    assert local.call("read_file", {"path": "near/inner"}).output["content"] == "inner"


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(["..", ".", "up", "leak", "near", "loop", "sub", "root", "secret", "inner", "no"])))
def test_whatever_opens_is_inside(root, names):
    try:
        with Root(root).open("/".join(names)) as file:
            assert file.read() == b"inner"
    except ToolError as error:
        assert str(root) not in str(error)


def test_a_link_swapped_in_after_the_check_leads_nowhere(root):
    class Raced(Root):
        def locate(self, path):
            names = super().locate(path)
            shutil.rmtree(root / "swap")
            (root / "swap").symlink_to(root.parent)
            return names

    (root / "swap").mkdir()
    with pytest.raises(ToolError):
        Raced(root).write("swap/secret", b"x", overwrite=True)
    assert (root.parent / "secret").read_text() == "secret"


def test_each_tenant_has_a_folder_of_its_own(local, root):
    tenants = ["acme", "Acme", "..", "a/b", "é" * 300]
    assert local.call("list_files", tenant="acme").unwrap()["entries"] == []
    for number, tenant in enumerate(tenants):
        local.call("write_file", {"path": "own", "content": str(number)}, tenant=tenant).unwrap()
    for number, tenant in enumerate(tenants):
        assert local.call("read_file", {"path": "own"}, tenant=tenant).unwrap()["content"] == str(number)
    assert (root / ".tenants/acme/own").read_text() == "0"
    assert outcome(local.call("read_file", {"path": "sub/inner"}, tenant="acme")) == "failed: not_found"
    assert local.call("read_common", {"path": "sub/inner"}, tenant="acme").unwrap()["content"] == "inner"
    for tool, path, tenant in [
        ("read_file", "../acme/own", "Acme"),
        ("read_pdf", "../acme/own", "Acme"),
        ("read_file", ".tenants/acme/own", None),
        ("read_common", "sub/../.tenants/acme/own", "Acme"),
        ("list_files", ".tenants", None),
    ]:
        assert outcome(local.call(tool, {"path": path}, tenant=tenant)) == "failed: path_not_allowed"
    assert local.call("list_files", {"pattern": ".*"}).unwrap()["entries"] == []


def test_only_plain_files_are_read(local):
    codes = [local.call("read_file", {"path": path}).error.code for path in ("pipe", "sub", "loop", "missing")]
    assert codes == ["file_error", "file_error", "file_error", "not_found"]


def test_a_long_file_comes_in_parts_that_split_no_character(local, root):
    text = "aé€😀\r\n" * 3
    (root / "long.txt").write_text(text, "utf-8-sig")
    read, offset = "", 0
    while offset is not None:
        output = local.call("read_file", {"path": "long.txt", "offset": offset}).unwrap()
        read, offset = read + output["content"], output["next_offset"]
    assert read == text


def test_other_encodings_are_asked_for_and_never_guessed(local, root):
    (root / "old.txt").write_bytes(b"caf\xe9")
    assert outcome(local.call("read_file", {"path": "old.txt"})) == "failed: not_text"
    assert local.call("read_file", {"path": "old.txt", "encoding": "cp1252"}).output["content"] == "café"


@pytest.mark.parametrize(
    ("saved", "mark", "named"),
    [
        ("utf-16-be", "\ufeff", "utf-16"),
        ("utf-16-le", "\ufeff", "UTF-16"),
        ("utf-16-be", "", "utf-16-be"),
        ("utf-32-be", "\ufeff", "utf-32"),
        ("utf-8", "\ufeff", "utf-8-sig"),
        ("shift_jis", "", "Shift-JIS"),
        ("iso2022_jp", "", "iso-2022-jp"),
    ],
)
def test_any_encoding_can_be_named_and_holds_from_part_to_part(local, root, saved, mark, named):
    text = "a日本語のテキストです。\r\nb"
    (root / "any.txt").write_bytes((mark + text).encode(saved))
    read, offset = "", 0
    while offset is not None:
        output = local.call("read_file", {"path": "any.txt", "offset": offset, "encoding": named}).unwrap()
        read, offset = read + output["content"], output["next_offset"]
    assert read == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-32", "klingon", "zlib", "rot13", "punycode", "undefined", "\0", ""])
def test_a_wrong_encoding_is_told_that_any_can_be_named(local, root, encoding):
    (root / "wide.txt").write_text("wide", "utf-16")
    result = local.call("read_file", {"path": "wide.txt", "encoding": encoding})
    assert result.attempts == 1 and "Name any text encoding" in result.error.message


def test_a_fault_after_the_file_is_in_place_is_no_refusal(tmp_path, monkeypatch):
    def fail_once_written(descriptor):
        if (tmp_path / "a").exists():
            raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_once_written)
    with pytest.raises(OutcomeUnknown, match="was written"):
        Root(tmp_path).write("a", b"1", overwrite=False)


def test_an_upload_is_listed_and_read_back(local):
    content = base64.b64encode(b"\0\xff").decode()
    for name in ("c.BIN", "a.bin", "b.bin", "d.txt"):
        local.call("write_file", {"path": f"new/deep/{name}", "content": content, "encoding": "base64"}).unwrap()
    first = local.call("list_files", {"path": "new/deep", "pattern": "*.bin"}).unwrap()
    rest = local.call("list_files", {"path": "new/deep", "pattern": "*.bin", "after": first["next_after"]}).unwrap()
    assert [(e["name"], e["size"]) for e in first["entries"] + rest["entries"]] == [
        (name, 2) for name in ("a.bin", "b.bin", "c.BIN")
    ]
    assert rest["next_after"] is None
    assert local.call("read_file", {"path": "new/deep/a.bin", "encoding": "base64"}).output["content"] == content


def test_a_file_is_replaced_only_when_asked(local, root):
    report = {"path": "out/report.md", "content": "one"}
    assert local.call("write_file", report).ok and local.call("write_file", report).ok
    (root / "out/report.md").chmod(0o600)
    assert outcome(local.call("write_file", {**report, "content": "two"})) == "failed: file_exists"
    assert local.call("write_file", {**report, "content": "two", "overwrite": True}).ok
    (only,) = (root / "out").iterdir()
    assert (only.read_text(), only.stat().st_mode & 0o777) == ("two", 0o600)


def test_a_reader_never_sees_half_a_write(tmp_path):
    versions, place = [bytes([n]) * 500_000 for n in range(12)], Root(tmp_path)
    place.write("f", versions[0], overwrite=True)
    writer = threading.Thread(target=lambda: [place.write("f", data, overwrite=True) for data in versions])
    writer.start()
    while writer.is_alive():
        assert (tmp_path / "f").read_bytes() in versions
    assert (tmp_path / "f").read_bytes() == versions[-1]


def write_pdf(path, texts):
    def named(**entries):
        return DictionaryObject(
            {NameObject(f"/{k}"): NameObject(v) if type(v) is str else v for k, v in entries.items()}
        )

    writer = PdfWriter()
    for text in texts:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        stream.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = named(
            Font=named(F1=named(Type="/Font", Subtype="/Type1", BaseFont="/Courier"))
        )
        page.replace_contents(stream)
    writer.write(path)


def test_only_a_few_pdfs_are_read_at_once(local, root, monkeypatch):
    write_pdf(root / "a.pdf", ["one"])
    reading, most, four = [], [], threading.Barrier(4)

    def convert(*_, **__):
        reading.append(1)
        four.wait(30)
        most.append(len(reading))
        reading.pop()
        return {"pages": ["one"]}, []

    monkeypatch.setattr(_files, "convert", convert)
    handles = [local.submit("read_pdf", {"path": "a.pdf"}) for _ in range(8)]
    assert all(handle.result(60).ok for handle in handles) and max(most) == 4


def test_a_pdf_is_read_by_page_range(local, root):
    write_pdf(root / "a.pdf", ["one", "two", "three", "x" * 200])

    def read(**pages):
        output = local.call("read_pdf", {"path": "a.pdf", **pages}).unwrap()
        return [(page["text"], page["truncated"]) for page in output["pages"]], output["next_page"]

    assert read(first_page=2, last_page=3) == ([("two", False), ("three", False)], None)
    assert read() == ([("one", False), ("two", False)], 3)
    assert read(first_page=4, last_page=99) == ([("x" * 100, True)], None)
    assert "pages 1 to 4" in local.call("read_pdf", {"path": "a.pdf", "first_page": 5}).error.message
    assert outcome(local.call("read_pdf", {"path": "sub/inner"})) == "failed: file_error"
