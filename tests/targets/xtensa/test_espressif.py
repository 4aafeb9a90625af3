from tinycc.targets.xtensa.espressif import OPT_OUT, EspressifToolchain, gcc_for, installed_toolchain

GCC = gcc_for("esp32")


def test_it_is_chosen_when_on_the_path_unless_the_user_opts_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv(OPT_OUT, raising=False)
    assert not isinstance(installed_toolchain("esp32"), EspressifToolchain)
    (tmp_path / GCC).touch(0o755)
    assert installed_toolchain("esp32").missing() == ["gcc"]
    monkeypatch.setenv(OPT_OUT, "1")
    assert "clang-22" in installed_toolchain("esp32").missing()
