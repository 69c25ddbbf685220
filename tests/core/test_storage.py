import errno
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from cvd_core import storage
from cvd_core.errors import PublishConflict, StorageAccessError, StorageError
from cvd_core.storage import s3
from tests.servers import free_ports


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("new_s3_folder")()


def names(files, root):
    return [storage.relative(file.location, root) for file in files]


@pytest.mark.parametrize("name", ["a/b.png", "a b/ü #1?+%20&.png", "[x]/y.png"])
def test_a_file_reads_back_whatever_its_name(root, name):
    location = storage.join(root, name)
    storage.write_bytes(location, b"content")
    assert storage.read_bytes(location) == b"content"
    with storage.open_input(location) as file, storage.local_copy(location) as path:
        assert file.read() == path.read_bytes() == b"content"
    assert storage.list_files(root) == [storage.stat(location)] == storage.glob(location)
    assert storage.list_locations(root) == [location]


def test_a_missing_file_is_not_named_in_the_error(root):
    location = storage.join(root, "1234567_21015_0_0.png")
    assert storage.stat(location) is None
    for read in (storage.read_bytes, storage.open_input):
        with pytest.raises(FileNotFoundError) as caught:
            read(location)
        assert "1234567" not in str(caught.value)


def test_listing_patterns_and_deleting(root):
    for name in ["w1.csv", "w2.csv", "x.csv", "out/w3.csv", "outer/w4.csv", "[v2]/w5.csv"]:
        storage.write_bytes(storage.join(root, name), b"1")
    assert storage.is_folder(f"{root}/out") and not storage.exists(f"{root}/out")
    assert names(storage.glob(f"{root}/w*.csv"), root) == ["w1.csv", "w2.csv"]
    assert names(storage.glob(f"{root}/[v2]/w*.csv"), root) == ["[v2]/w5.csv"]
    assert names(storage.glob(f"{root}/out"), root) == ["out/w3.csv"]
    assert "out/w3.csv" not in names(storage.list_files(root, skip=[f"{root}/out"]), root)
    assert list(storage.stat_many([f"{root}/x.csv", f"{root}/y.csv"])) == [f"{root}/x.csv"]
    storage.delete_folder(f"{root}/out")
    assert names(storage.glob(f"{root}/o*/*.csv"), root) == ["outer/w4.csv"]


def test_a_listing_goes_past_its_first_page(root):
    locations = [f"{root}/many/{number:04}" for number in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda location: storage.write_bytes(location, b"1"), locations))
    assert storage.list_locations(root) == locations
    assert sorted(storage.stat_many(locations[3:])) == locations[3:]
    storage.delete_folder(f"{root}/many")
    assert storage.list_locations(root) == []


@pytest.mark.parametrize("existing", [True, False])
def test_of_two_overlapping_runs_only_the_first_to_finish_publishes(root, existing):
    location = f"{root}/result"
    if existing:
        storage.write_bytes(location, b"old")
        if not storage.is_s3(root):
            os.utime(location, (0, 0))
    seen = storage.version(location)
    with pytest.raises(PublishConflict), storage.publishing(location, replacing=seen) as draft:
        draft.write_bytes(b"slower")
        storage.write_bytes(location, b"faster", replacing=seen)
    assert storage.read_bytes(location) == b"faster"


def in_new_process(code, **variables):
    code = f"import os\nfrom cvd_core import storage\n{code}"
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_a_kill_while_publishing_leaves_the_old_result_and_blocks_nobody(root, tmp_path):
    location = f"{root}/result"
    storage.write_bytes(location, b"old")
    killed = in_new_process(
        f"with storage.publishing({location!r}) as draft:\n"
        "    draft.write_bytes(b'half')\n    os.kill(os.getpid(), 9)",
        TMPDIR=str(tmp_path) if storage.is_s3(root) else "",
    )
    assert killed.returncode == -9
    assert storage.read_bytes(location) == b"old"
    assert storage.list_locations(root) == [location]
    storage.write_bytes(location, b"new", replacing=storage.version(location))
    storage.discard_unfinished(root)
    assert storage.is_s3(root) or os.listdir(root) == ["result"]


def test_linked_folders_are_listed_but_not_in_circles(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a.png").touch()
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/left").symlink_to(tmp_path / "real")
    (tmp_path / "real/back").symlink_to(tmp_path / "photos")
    assert storage.list_locations(f"{tmp_path}/photos") == [f"{tmp_path}/photos/left/a.png"]


def test_an_unwritable_folder_is_a_storage_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Could not write in"):
        storage.write_bytes(f"{tmp_path}/file/result", b"")


@pytest.mark.parametrize(
    ("path", "base", "location"),
    [
        ("../b/./c/", "/x/a", "/x/b/c"),
        ("../b/", "s3://bucket/a", "s3://bucket/b"),
        ("/mnt/b", "s3://bucket/a", "/mnt/b"),
        ("s3://other/b/", "/x", "s3://other/b"),
    ],
)
def test_paths_are_relative_to_their_base(path, base, location):
    assert storage.resolve(path, base) == location


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("bucket", 2, "does not exist"),
        ("secret", 2, "refused access"),
        ("endpoint", 1, "Could not reach"),
    ],
)
def test_s3_faults_get_one_clear_message(new_s3_folder, fault, status, message):
    bucket = "s3://no-such-bucket" if fault == "bucket" else new_s3_folder()
    variables = {
        "secret": {"AWS_SECRET_ACCESS_KEY": "wrong"},
        "endpoint": {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}"},
    }.get(fault, {})
    command = f"from cvd_app.cli import main\nmain(['cohort', '{bucket}/study.toml'])"
    done = in_new_process(command, **variables)
    assert done.returncode == status
    assert message in done.stderr and "Traceback" not in done.stderr


def test_many_files_in_many_folders_are_looked_up_as_one_would_be(root):
    stored = [f"{root}/{name}" for name in ("a/1", "a/12", "a/1x/3", "b/é l", "b/é r", "c/1", "d")]
    for size, location in enumerate(stored, 1):
        storage.write_bytes(location, b"x" * size)
    wanted = [stored[0], *stored[2:]]
    found = storage.stat_many([*wanted, f"{root}/c/2", f"{root}/e/1", f"{root}/b"])
    assert found == {location: storage.stat(location) for location in wanted}


def test_a_full_disk_is_a_storage_error(tmp_path):
    with pytest.raises(StorageError, match="No space left"), storage.publishing(f"{tmp_path}/a"):
        raise OSError(errno.ENOSPC, "a writer's own words")
    assert os.listdir(tmp_path) == []


@pytest.fixture
def intercept(s3_settings):
    """Adds handlers to the S3 client's events, to stage what the test server cannot."""
    events, added = s3._client().meta.events, []

    def add(event, handler):
        events.register_first(event, handler)
        added.append((event, handler))

    yield add
    for event, handler in added:
        events.unregister(event, handler)


def error_reply(status, code):
    body = io.BytesIO(f"<Error><Code>{code}</Code></Error>".encode())
    return AWSResponse("", status, {}, HTTPResponse(body, preload_content=False))


def test_a_put_whose_reply_was_lost_does_not_lose_to_itself(new_s3_folder, intercept):
    location, statuses = f"{new_s3_folder()}/result", []

    def send_again(response, attempts, **_):
        statuses.append(response[0].status_code)
        return 0.01 if attempts == 1 else None

    intercept("needs-retry.s3.PutObject", send_again)
    storage.write_bytes(location, b"ours", replacing=None)
    assert statuses == [200, 412]
    assert storage.read_bytes(location) == b"ours"


def test_a_put_that_collided_is_sent_again(new_s3_folder, intercept):
    location, replies = (
        f"{new_s3_folder()}/result",
        [error_reply(409, "ConditionalRequestConflict")],
    )
    intercept("before-send.s3.PutObject", lambda **_: replies.pop() if replies else None)
    storage.write_bytes(location, b"ours", replacing=None)
    assert (replies, storage.read_bytes(location)) == ([], b"ours")


def test_a_refusal_means_missing_only_if_the_listing_agrees(new_s3_folder, intercept):
    root = new_s3_folder()
    storage.write_bytes(f"{root}/result.json", b"1")
    for request in ("HeadObject", "GetObject"):
        intercept(f"before-send.s3.{request}", lambda **_: error_reply(403, "AccessDenied"))
    assert storage.stat(f"{root}/result") is None
    with pytest.raises(FileNotFoundError):
        storage.read_bytes(f"{root}/result")
    for read in (storage.stat, storage.read_bytes):
        with pytest.raises(StorageAccessError):
            read(f"{root}/result.json")


def test_a_file_too_large_for_one_put_goes_in_parts(new_s3_folder, monkeypatch):
    monkeypatch.setattr(s3, "_LARGEST_PUT", 1 << 20)
    location, content = f"{new_s3_folder()}/large", os.urandom(9 << 20)
    storage.write_bytes(location, content)
    assert storage.stat(location).version.endswith("-2")
    assert storage.read_bytes(location) == content


@pytest.mark.parametrize(
    ("host", "public"),
    [
        ("s3", True),
        ("s3.eu-west-2", True),
        ("s3-fips.us-east-1", False),
        ("bucket.vpce-1a.s3.us-east-1.vpce", False),
        ("store-1.eu-west-2.elb", False),
    ],
)
def test_a_named_server_on_aws_is_not_taken_for_public_s3(host, public):
    assert bool(s3._PUBLIC_AWS.fullmatch(f"https://{host}.amazonaws.com")) == public


def test_arrow_gets_the_proxy_and_certificates_that_boto3_uses(new_s3_folder, tmp_path):
    port = free_ports(1)[0]
    done = in_new_process(
        f"print(storage.arrow_filesystem({new_s3_folder()!r})[0].__reduce__())",
        AWS_CA_BUNDLE=f"{tmp_path}/site.pem",
        http_proxy=f"http://127.0.0.1:{port}",
        no_proxy="",
    )
    assert f"'port': {port}" in done.stdout and "site.pem" in done.stdout
