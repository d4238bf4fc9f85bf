"""The console as a person uses it."""

import re
from collections.abc import Callable, Iterator

import pytest
from cluster import Cluster, Json
from conftest import PATIENCE_MS
from playwright.sync_api import Browser, Page, expect

Opener = Callable[..., Page]

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def sign_in(browser: Browser, cluster: Cluster) -> Iterator[Opener]:
    """Opens a signed-in page. The test fails if it meets a script error, breaks its policy or loads from outside."""
    faults: list[str] = []
    origins = tuple(f"http://{address}/" for address in cluster.addresses)

    def opened(role: str = "", **settings: Json) -> Page:
        page = browser.new_context(**settings).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
        page.on("request", lambda request: None if request.url.startswith(origins) else faults.append(request.url))
        if role:
            page.goto(origins[0])
            page.locator("[name=token]").fill(cluster.get("token", "create", "--role", role)["token"])
            page.keyboard.press("Enter")
        else:
            page.goto(cluster.get("console")["url"])
        page.wait_for_url("**/console")
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert faults == []


def go(page: Page, path: str) -> None:
    page.goto(page.url.split("/console")[0] + "/console" + path)


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def confirm(page: Page, name: str) -> None:
    page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()


def expect_state(page: Page, state: str) -> None:
    expect(page.locator(".titled .badge")).to_have_text(state)


def test_create_a_job_trigger_it_read_its_log_and_retry_a_failed_shard(sign_in: Opener, cluster: Cluster) -> None:
    page = sign_in("operator", timezone_id="Asia/Tokyo")
    page.get_by_role("navigation").get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="New job").first.click()
    page.get_by_label("Name", exact=True).fill("report")
    page.get_by_label("When").fill("61 9 1 1 *")
    expect(page.locator("#preview [role=alert]")).to_contain_text("cron")
    page.get_by_label("Time zone").fill("UTC")
    page.get_by_label("When").fill("30 9 1 1 *")
    expect(page.locator("#preview .sentence")).to_contain_text("at 09:30")
    expect(page.locator("#preview time").first).to_contain_text("18:30:00")
    page.get_by_label("Shards").fill("2")
    command = f'echo "{MARKUP} $SCHED_PARAMS"\nuntil [ -e go ]; do sleep 0.1; done\necho "try $SCHED_ATTEMPT"\n'
    page.get_by_label("What to run").fill(command + '[ "$SCHED_SHARD $SCHED_ATTEMPT" != "1 1" ]')

    # A refusal loses nothing that was typed.
    page.get_by_label("Any other fields").fill("prioriti: 1")
    press(page, "Save")
    expect(page.locator("main > [role=alert]")).to_contain_text("priority")
    page.get_by_label("Any other fields").fill("priority: 1")
    press(page, "Save")
    expect_state(page, "active")

    press(page, "Run now")
    page.get_by_label("Params for this run").fill('{"day":7}')
    confirm(page, "Run now")
    log = page.get_by_role("log")
    expect(log).to_contain_text(MARKUP + ' {"day":7}')
    expect_state(page, "running")
    (cluster.folder / "go").touch()
    expect(log).to_contain_text("try 1")
    expect_state(page, "failed")

    press(page, "Retry failed shards")
    expect_state(page, "succeeded")
    expect(page.locator(".timeline .badge")).to_have_text(["succeeded", "failed", "succeeded"])
    expect(log).to_contain_text("try 2")
    page.get_by_label("Shard", exact=True).select_option("0")
    expect(log.locator("b")).to_have_text(["shard 0 · attempt 1 · first-worker"])


def test_search_edit_roll_back_pause_cancel_drain_and_delete(sign_in: Opener, cluster: Cluster) -> None:
    cluster.apply({"name": "nap", "command": "sleep 600"}, {"name": "wake", "after": "nap", "command": "true"})
    page = sign_in()
    go(page, "/jobs")
    page.keyboard.press("/")
    page.keyboard.type("WAK")
    expect(page.locator("tbody a.name")).to_have_text(["wake"])
    page.get_by_role("link", name="wake").click()
    page.locator(".graph a", has_text="nap").click()

    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Timeout").fill("1h")
    expect(page.locator("#preview ins")).to_have_text('"1h"')
    press(page, "Save")
    page.get_by_role("link", name="Versions").click()
    press(page, "Roll back to this")
    expect(page.get_by_role("heading", name="Version 3")).to_be_visible()
    assert "timeout" not in cluster.get("job", "get", "nap")["definition"]

    press(page, "Pause")
    expect_state(page, "paused")
    press(page, "Resume")
    expect_state(page, "active")
    go(page, f"/runs/{cluster.trigger('nap')}")
    press(page, "Cancel run")
    confirm(page, "Cancel run")
    expect_state(page, "cancelled")

    go(page, "/workers")
    for button, state in [("Drain", "drained"), ("Resume", "active")]:
        press(page, button)
        expect(page.locator("tbody .badge")).to_have_text(state)

    go(page, "/job?name=wake")
    press(page, "Delete")
    confirm(page, "Delete")
    page.wait_for_url("**/jobs")
    assert "wake" not in [job["name"] for job in cluster.get("job", "list")]


def test_a_viewer_cannot_change_anything(sign_in: Opener, cluster: Cluster) -> None:
    cluster.apply({"name": "watched", "command": "false"})
    run = cluster.ended(cluster.trigger("watched"))
    page = sign_in("viewer")
    for path in ["/jobs", f"/runs/{run['id']}", "/workers", "/job?name=watched"]:
        go(page, path)
        expect(page.locator("main").get_by_role("button", name=re.compile("^(?!Explain)"))).to_have_count(0)

    # Nor by pointing the one form that it has at something else.
    for action in ["job/delete?name=watched", "job/trigger?name=watched", f"runs/{run['id']}/retry"]:
        go(page, "/jobs")
        page.locator("aside form").evaluate("(form, action) => form.action = '/console/' + action", action)
        press(page, "Sign out")
        expect(page.get_by_role("heading", name="Not allowed")).to_be_visible()
    assert [(one["state"], one["reopened"]) for one in cluster.runs("watched")] == [("failed", 0)]


@pytest.mark.parametrize("cluster", [3], indirect=True)
def test_a_page_keeps_itself_fresh_through_a_change_of_leader(sign_in: Opener, cluster: Cluster) -> None:
    page = sign_in()
    go(page, "/jobs?search=later")
    page.get_by_role("searchbox").focus()
    cluster.kill_leader()
    cluster.apply({"name": "later", "command": "true"})
    expect(page.locator("tbody a.name")).to_have_text(["later"])
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_every_page_fits_a_phone_in_either_language_and_theme(sign_in: Opener, cluster: Cluster) -> None:
    name = "很长的任务名称" * 6 + "x" * 60
    cluster.apply({"name": name, "description": "word " * 60, "cron": "0 9 * * MON", "command": "echo hello"})
    run = cluster.ended(cluster.trigger(name))["id"]
    page = sign_in(locale="zh-CN", color_scheme="dark", viewport={"width": 360, "height": 740})
    paths = ["/jobs", "/runs", f"/runs/{run}", "/workers", "/nodes", "/alerts", "/audit"]
    paths += [f"/job{tab}?name={name}" for tab in ["", "/versions", "/edit"]]
    for title, background in [("概览", "rgb(14, 15, 20)"), ("Overview", "rgb(247, 247, 249)")]:
        for path in [*paths, ""]:
            go(page, path)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator("body")).to_have_css("background-color", background)
        page.locator("[data-theme-switch]").click()
        with page.expect_navigation():
            page.locator("[data-language]").click()
