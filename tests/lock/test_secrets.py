"""No secret goes in unasked. Those here are made up, and written in pieces so as not to alarm scanners."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.server import serve
from fixtures.world import locked, read_lock, tpuenv, write_target
from msgspec.structs import replace

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.context import project_files, secrets
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import logins
from tpuenv.errors import InputError

WORD = "s3cr3tW0rd"
HF = "hf_" + "aBcDeFgHiJkLmNoPq" * 2
HEADER = "-----BEGIN {}-----"
BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"
KEY = f"{HEADER.format('PRIVATE KEY')}\n{BODY}\n"


def refusal(**settings):
    target = Target("t", Path("images/t.toml"), "3.12", "v4-8", **settings)
    try:
        secrets.check_target(target, project_files.pins(target, Path()), Path(), Cache())
    except InputError as error:
        return f"{error.message}\n{error.hint}"
    return ""


def of_file(name, content, **settings):
    Path("src").mkdir(exist_ok=True)
    Path("src", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return refusal(files={"/app": "src"}, **settings)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, "x") for name in ("service-account.json", "key.pem", "PROD.env", "id_ed25519", "tls.key")),
        *((name, "x") for name in ("kaggle.json", "client_secret_1.json", "a.p12", "secrets.yaml")),
        ("notes.txt", KEY),
        ("notes.txt", KEY.encode("utf-16")),
        ("notes.txt", "x\n" * 600_000 + KEY),
        ("server.pem", f"{HEADER.format('CERTIFICATE')}\n{BODY}\n{KEY}"),
        ("deploy", f"{HEADER.format('OPENSSH PRIVATE KEY')}\r\nb3Bl"),
        ("a.py", f'KEY = ("{HEADER.format("RSA PRIVATE KEY")}\\n"\n    "{BODY}")'),
        ("my-project-1a2b.json", json.dumps({"private_key": KEY})),
        ("adc.json", json.dumps({"type": "authorized_user", "refresh_token": WORD})),
        ("kubeconfig", b"client-key-data: " + base64.b64encode(KEY.encode())),
        ("blob", base64.b64decode(BODY)),
        ("train.py", f'login("{HF}")'),
        ("pip.conf", f"index-url = https://ada:{WORD}@pypi.corp.test/simple"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_key_is_refused_until_it_is_allowed(folder, name, content):
    said = of_file(name, content)
    assert f'allow-secrets = ["src/{name}"]' in said and not any(x in said for x in (WORD, HF, BODY))
    assert not of_file(name, content, allow_secrets=(f"./src/{name}",))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ca-bundle.pem", f"{HEADER.format('CERTIFICATE')}\n{BODY}"),
        ("public_key.pem", f"{HEADER.format('PUBLIC KEY')}\n{BODY}"),
        ("repo.key", f"{HEADER.format('PGP PUBLIC KEY BLOCK')}\n{BODY}"),
        ("id_rsa.pub", f"ssh-rsa AAAA{BODY}"),
        *((name, "x") for name in ("tokenizer.json", "tokens.txt", "secrets.py", "example.env", "keys.json")),
        ("prod.env", ""),
        ("pem.py", f'if line == "{HEADER.format("PRIVATE KEY")}":\n    return line'),
        ("README.md", f"hf_{'x' * 34} https://user:password@corp.test postgres://app:app1@localhost/db"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_only_looks_like_a_key_goes_in(folder, name, content):
    assert not of_file(name, content)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_a_key_is_found_in_an_archive(folder, kind):
    Path("inside/deep").mkdir(parents=True)
    Path("inside/deep/notes.txt").write_text("nothing")
    name = Path(shutil.make_archive("backup", kind, "inside")).name
    assert not refusal(files={"/backup": name})
    Path("inside/deep/notes.txt").write_text(KEY)
    shutil.make_archive("backup", kind, "inside")
    assert "deep/notes.txt in it, which holds a private key" in refusal(files={"/backup": name})
    assert not refusal(files={"/backup": name}, allow_secrets=(name,))
    Path(name).write_bytes(Path(name).read_bytes()[:40])
    assert not refusal(files={"/backup": name})


def test_a_key_is_known_through_a_link_and_when_it_is_named_outright(folder):
    Path(".env").write_text("A=1")
    Path("src").mkdir()
    Path("src/settings").symlink_to("../.env")
    assert "src/settings is a link to .env" in refusal(files={"/app": "src"}, allow_secrets=(".",))
    assert not refusal(files={"/app": "src"}, allow_secrets=("src/",))
    assert ".env is named" in refusal(files={"/app/settings": ".env"})
    assert ".env is named" in refusal(tests=(".env",))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, WORD) for name in ("HF_TOKEN", "wandb_api_key", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY")),
        ("DB_PASS", "1234"),
        ("COMET_KEY", WORD * 3),
        ("ANYTHING", HF),
        ("ANYTHING", KEY),
        ("ACCOUNT", base64.b64encode(json.dumps({"private_key": KEY}).encode()).decode()),
        ("PIP_EXTRA_INDEX_URL", f"https://a.test/simple https://u:{WORD}@b.test/simple"),
        ("DATABASE_URL", f"postgres://u:{WORD}@db/x"),
        ("DATA", f"https://a.test/x?auth={WORD}"),
        ("HEADERS", f"Authorization=Bearer {WORD}"),
        ("ODBC", f"Server=db;Password={WORD}"),
    ],
    ids=lambda value: value[:20],
)
def test_a_variable_with_a_secret_is_refused_until_it_is_allowed(name, value):
    said = refusal(env={name: value})
    assert f'allow-secrets = ["{name}"]' in said and value not in said
    assert not refusal(env={name: value}, allow_secrets=(name,))


def test_ordinary_variables_go_in():
    env = {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "4096",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_TOKEN": "",
        "HF_TOKEN_PATH": "/run/token",
        "EOS_TOKEN": "eos",
        "GOOGLE_APPLICATION_CREDENTIALS": "/secrets/key.json",
        "SORT_KEY": "loss",
        "GIT_SHA": "0123456789abcdef0123456789abcdef01234567",
        "XLA_FLAGS": "--xla_disable_hlo_passes=a --xla_dump_to=/tmp/x",
        "PIP_INDEX_URL": "https://${USER}:${TOKEN}@a.test/simple",
        "REMOTES": "ssh://git@a.test/r postgres://app@db/x https://a.test:8443/r@v1?author=ada",
    }
    assert not refusal(env=env)


ADDRESSES = [
    f"https://u:{WORD}@a.test/x",
    f"https://u:p/{WORD}@a.test/x",
    f"https://{WORD}@a.test/x",
    f"https://{WORD}:@a.test/x",
    *(f"https://a.test/x?v=1&{name}={WORD}" for name in ("auth", "private_token", "X-Amz-Signature", "pwd")),
    f"https://a.test/x?t={WORD * 3}",
    f"https://a.test/{HF}/x",
    f"https://dl.cloudsmith.io/{WORD}/team/repo/python/simple/",
]


@pytest.mark.parametrize("address", ADDRESSES)
def test_a_secret_in_an_address_is_refused_and_never_shown(address):
    said = refusal(find_links=(address,)) + logins.redact(f"see {address}: HTTP 500")
    assert "holds a credential" in said and WORD not in said and HF not in said


@pytest.mark.parametrize(
    "line",
    [
        f"[env]\nHF_TOKEN = {WORD}",
        f'extra-indexes = ["ftp://a.test/x?auth={WORD}"]',
        f'extra-indexes = ["ada:{WORD}@a.test/x"]',
        f'extra-indexes = ["https://a.test:{WORD}/x"]',
        f'extra-indexes = ["https://a.test/x?auth={WORD}" "b"]',
        f'constraints = ["a b @ https://a.test/x?auth={WORD}"]',
    ],
)
def test_a_mistake_in_a_target_doesnt_show_its_secret(folder, line):
    write_target("t", more=line)
    assert WORD not in tpuenv("lock", "t", status=2).err + tpuenv("list").err


def test_a_target_with_a_secret_opens_and_only_locking_it_fails(mirror):
    locked("six")
    write_target("t", "six", more=f'find-links = ["https://a.test/?auth={WORD}"]\n[env]\nHF_TOKEN = "{WORD}"')
    (row,) = (row for row in tpuenv("list", "--json").json["targets"] if row["name"] == "t")
    assert row["lock"] == "stale" and not tpuenv("status").err
    mirror.requests.clear()
    assert 'allow-secrets = ["HF_TOKEN", "a.test"]' in tpuenv("lock", "t", status=2).err
    assert not mirror.requests and not read_lock().env


def test_a_child_inherits_what_its_parent_allows(mirror):
    locked("six", name="a", more=f'allow-secrets = ["HF_TOKEN"]\n[env]\nHF_TOKEN = "{WORD}"')
    assert locked(extends="a").env == {"HF_TOKEN": WORD}


def test_a_stored_lock_is_checked_for_what_it_would_put_into_an_image(mirror, tmp_path):
    Path("a.txt").write_text("x")
    lock, target = locked("six", more='[files]\n"/a" = "a.txt"'), Project().target("t")
    store = Store()
    secrets.check_lock(lock, target, Path(), store.cache)
    (tmp_path / "before").write_text(KEY)
    edited_since = replace(lock.files[0], sha256=store.add(tmp_path / "before")[0])
    removed_since = replace(lock.files[0], url="./prod.env")
    for old in ({"env": {"HF_TOKEN": WORD}}, {"files": (edited_since,)}, {"files": (removed_since,)}):
        with pytest.raises(InputError, match="would show secrets"):
            secrets.check_lock(replace(lock, **old), target, Path(), store.cache)


def test_a_token_in_the_address_that_an_index_gives_for_a_file(mirror, tmp_path):
    filename, data = packages.wheel("inner", "1.0")
    packages.publish(tmp_path / "private", (filename, data), url=f"../../files/{filename}?sig={WORD}")
    with serve(tmp_path / "private") as private:
        key = f'extra-indexes = ["{private.url}/simple"]'
        write_target("t", "inner", more=key)
        said = tpuenv("lock", "t", status=2).err
        assert "holds a credential" in said and WORD not in said
        assert locked("inner", more=f'{key}\nallow-secrets = ["127.0.0.1"]').versions["inner"] == "1.0"


@pytest.mark.parametrize(
    "line",
    [
        f"--extra-index-url https://a.test/simple?auth={WORD}",
        f"-f https://u:pw@a.test/?auth={WORD}",
        f"a @ https://a.test/a-1-py3-none-any.whl?auth={WORD}",
    ],
)
def test_new_writes_and_shows_no_secret(folder, line, monkeypatch):
    for name in ("TPUENV_A_TEST_USER", "TPUENV_A_TEST_PASSWORD"):
        monkeypatch.setenv(name, WORD)
    Path("r.txt").write_text(f"six\n{line}")
    ran = tpuenv("new", "t", "--from=jax-only", "-r", "r.txt", "--no-lock", "--json", status=(1, 2))
    assert "holds a credential" in ran.err and WORD not in ran.out + ran.err
    assert not Path("images/t.toml").exists()
