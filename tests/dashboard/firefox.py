"""The stock Firefox, driven by WebDriver BiDi. Playwright drives only a build of its own."""

import asyncio
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, asynccontextmanager

import aiohttp
import pytest

from tests.support.nodes import PATIENCE_SECONDS, wait_until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")

# Whatever these leave on goes to a proxy that refuses it. Loopback is never proxied.
PREFERENCES = {
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.unified": False,
    "toolkit.telemetry.server": "data:,",
    "toolkit.telemetry.shutdownPingSender.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "extensions.update.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "browser.newtabpage.enabled": False,
    "dom.push.connection.enabled": False,
    # Fewer processes start sooner.
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}
VARIABLES = {
    "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",  # without it, a release ignores services.settings.server
    "MOZ_CRASHREPORTER_DISABLE": "1",
}


class Tab:
    def __init__(self, link):
        self.errors = []
        self._link = link
        self._ids = itertools.count()
        self._context = None

    async def begin(self):
        await self._call("session.new", capabilities={})
        await self._call("session.subscribe", events=["log.entryAdded"])
        self._context = (await self._call("browsingContext.getTree"))["contexts"][0]["context"]

    async def open(self, url):
        await self._call(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    async def resize(self, width, height):
        viewport = {"width": width, "height": height}
        await self._call("browsingContext.setViewport", context=self._context, viewport=viewport)

    async def evaluate(self, expression):
        """The value of JavaScript that gives a number, a string or a boolean."""
        target = {"context": self._context}
        answer = await self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return answer["result"].get("value")

    async def sees(self, selector, text):
        """Wait until the element shows the text."""
        read = f"document.querySelector({json.dumps(selector)})?.innerText ?? ''"
        deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
        while text not in (shown := await self.evaluate(read)):
            assert asyncio.get_running_loop().time() < deadline, (text, shown, self.errors)
            await asyncio.sleep(0.1)

    async def click(self, selector):
        middle = await self.evaluate(f"""{{
            const target = document.querySelector({json.dumps(selector)});
            target.scrollIntoView({{ block: "center" }});
            const {{ x, y, width, height }} = target.getBoundingClientRect();
            JSON.stringify({{ x: Math.round(x + width / 2), y: Math.round(y + height / 2) }});
        }}""")
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        actions = [{"type": "pointerMove", **json.loads(middle)}, *presses]
        source = {"type": "pointer", "id": "mouse", "actions": actions}
        await self._call("input.performActions", context=self._context, actions=[source])

    async def _call(self, method, **params):
        await self._link.send_json({"id": next(self._ids), "method": method, "params": params})
        while (answer := await self._link.receive_json())["type"] == "event":
            if answer["params"]["level"] == "error":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]


@asynccontextmanager
async def firefox(profile):
    if FIREFOX is None:
        pytest.skip("there is no Firefox on PATH")
    with ExitStack() as stack:
        dead_proxy = stack.enter_context(socket.socket())
        dead_proxy.bind(("127.0.0.1", 0))
        _make_profile(profile, dead_proxy.getsockname()[1])
        log = stack.enter_context((profile / "log").open("w"))
        flags = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
        env = os.environ | VARIABLES | {"HOME": str(profile)}
        process = subprocess.Popen([FIREFOX, *flags], env=env, stdout=log, stderr=log)
        stack.enter_context(process)
        stack.callback(process.kill)
        url = wait_until(lambda: re.search(r"ws://\S+", (profile / "log").read_text()), "Firefox")
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{url[0]}/session") as link:
            tab = Tab(link)
            await tab.begin()
            yield tab


def _make_profile(folder, proxy_port):
    ports = {f"network.proxy.{kind}_port": proxy_port for kind in ("http", "ssl")}
    settings = (PREFERENCES | ports).items()
    folder.mkdir()
    (folder / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings)
    )
