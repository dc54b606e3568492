"""--models-mount and the errors of mounted folders. tests/images tries real mounts."""

import os
import shutil

from harness import NATIVE_SERVER, SERVER, gaussian, run, serve, startup_error


def demo_answer(server):
    assert "nothing is mounted" in server.log
    result = server.infer("demo-random-heads", x=gaussian(0, 3, 256))
    assert result.as_numpy("index").shape == (3, 4)
    return list(result.get_response().raw_output_contents)


def test_an_unused_folder_gives_the_same_demo_everywhere(tmp_path):
    with (
        serve("", "--models-mount", tmp_path) as empty,
        serve("", "--models-mount", tmp_path / "absent", command=NATIVE_SERVER) as absent,
    ):
        assert f"-v ./models:{tmp_path}" in empty.log
        assert demo_answer(empty) == demo_answer(absent)


def test_a_manifest_leaves_no_demo(manifest, tmp_path):
    for given, mount in [("", manifest.parent), (manifest, tmp_path)]:
        with serve(given, "--models-mount", mount) as server:
            assert server.client.is_model_ready("codes")
            assert not server.client.is_model_ready("demo-random-heads")


def test_a_mistake_never_gives_the_demo(tmp_path):
    mount = ["--models-mount", tmp_path]
    assert "No such file" in startup_error(tmp_path / "models.json", *mount)
    (tmp_path / "model.safetensors").touch()
    assert "lanewise init" in startup_error("", *mount)
    assert "is a file" in startup_error("", "--models-mount", tmp_path / "model.safetensors")
    (tmp_path / "models.json").symlink_to("../../blobs/abc")
    assert "is a link to ../../blobs/abc" in startup_error("", *mount)


def test_an_unreadable_file_gets_the_fix(manifest, tmp_path):
    folder = shutil.copytree(manifest.parent, tmp_path / "models")
    # Root can read any file, so as root the server is run without its capabilities.
    ordinary = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    for path, fix in [(folder / "w.npy", f"--user {os.geteuid()})"), (folder, "chmod a+rx")]:
        path.chmod(0)
        error = startup_error(folder / "models.json", command=[*ordinary, *SERVER])
        path.chmod(0o700)
        assert "Permission denied" in error
        assert fix in error


def test_a_command_points_to_the_other_program():
    result = run(*SERVER, "bench")
    assert result.returncode == 2
    assert "--entrypoint lanewise" in result.stderr
