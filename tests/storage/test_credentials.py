"""Credentials stay out of all that users see or store, and HTTP follows the proxy variables."""

import json
import os
import traceback
from pathlib import Path

import pytest
from samples import ENCODE, all_ids, read_as, save_parts
from servers import KEY, SECRET, Web

import feedline as fl


def everything_shown(dataset, folder):
    shown = []
    for each in dataset.shuffle(0), dataset.cache(folder):
        with each.batches(50) as loader:
            assert sorted(all_ids(loader)) == list(range(100))
            shown += [repr(each), each.explain(), repr(loader), str(loader.stats()), json.dumps(loader.state_dict())]
    stored = [path for top in (folder, Path(os.environ["FEEDLINE_CACHE_DIR"])) for path in top.rglob("*")]
    return "".join(shown + [path.read_text("latin-1") for path in stored if path.is_file()])


def error_of(action):
    with pytest.raises((fl.FeedlineError, ValueError)) as caught:
        action()
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("format", ENCODE)
def test_an_http_login_query_and_header_are_never_shown(web, tmp_path, format):
    save_parts(tmp_path, format, parts=1)
    url, options = web.url.replace("//", f"//me:{SECRET}@") + f"/part-0?sig={SECRET}", {"headers": {"X-Auth": SECRET}}
    dataset = read_as(format, url, storage_options=options, split_size=300)
    assert SECRET not in everything_shown(dataset, tmp_path / "cache")
    unread = read_as(format, url, storage_options=options)
    web.status = 403
    (tmp_path / "part-0").unlink()
    assert SECRET not in error_of(lambda: (unread.run(), read_as(format, url, storage_options=options)))


@pytest.mark.parametrize("in_url", [False, True])
def test_s3_keys_are_never_shown(bucket, tmp_path, in_url):
    url, options = bucket.put("part-0", ENCODE["csv"](range(100))), dict(bucket.options)
    if in_url:
        url = url.replace("//", f"//{options.pop('access_key')}:{options.pop('secret_key')}@")
    shown = everything_shown(fl.read_csv(url, storage_options=options), tmp_path)
    shown += error_of(lambda: fl.read_csv(url + "0", storage_options=options))
    shown += error_of(lambda: fl.read_avro(url, storage_options=options).run())
    assert SECRET not in shown and KEY not in shown


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_password_with_a_slash_is_refused_without_being_shown(scheme):
    from feedline.core.files import locate

    url = f"{scheme}://me:{SECRET}/{SECRET}@127.0.0.1/part-0"
    message = error_of(lambda: locate(url))
    assert "%2F" in message and SECRET not in message
    assert locate("http://127.0.0.1:80/icon@2x.png").name == "http://127.0.0.1:80/icon@2x.png"


def test_http_goes_through_the_proxy_unless_no_proxy_names_the_host(web, tmp_path, monkeypatch):
    url = f"{web.url}/part-0"
    with Web(save_parts(tmp_path, "csv", parts=1)).running() as proxy:  # it answers in the server's place
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:hunter2@"))
        assert (fl.read_csv(url).count(), proxy.requests) == (100, [])
        web.requests.clear()
        monkeypatch.setenv("no_proxy", "")
        assert (all_ids(fl.read_csv(url).batches(64)), web.requests) == (list(range(100)), [])
    assert {(path, headers["Proxy-Authorization"]) for path, headers in proxy.requests} == {
        (url, "Basic bWU6aHVudGVyMg==")
    }
