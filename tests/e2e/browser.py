"""Drives the web page in Chromium, and stands in for a proxy in front of the server."""

import contextlib
import http.server
import json
import shutil
import threading

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

TIMEOUT_SECONDS = 120


@contextlib.contextmanager
def chromium():
    # With the driver's path given, Selenium downloads nothing.
    if not (driver_path := shutil.which("chromedriver")):
        pytest.skip("chromedriver is not on PATH, so the web page is not tested")
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "no-proxy-server", "disable-dev-shm-usage", "disable-gpu"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


class Page:
    """The page at `url`. Elements are named by CSS selectors."""

    def __init__(self, driver, url, *, phone=False, scheme="light"):
        self.driver = driver
        width, height = (360, 740) if phone else (1280, 800)
        self.emulate(
            "setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=phone
        )
        self.emulate("setTouchEmulationEnabled", enabled=phone)
        self.emulate("setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        driver.get(url)

    def emulate(self, command, **arguments):
        self.driver.execute_cdp_cmd(f"Emulation.{command}", arguments)

    def script(self, source, *arguments):
        return self.driver.execute_script(source, *arguments)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def until(self, condition):
        return WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.05).until(lambda _: condition())

    def find(self, selector):
        """The last match, once there is one."""
        return self.until(lambda: self.all(selector))[-1]

    def text(self, selector):
        return self.until(lambda: self.texts(selector))[-1]

    def texts(self, selector):
        source = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.script(source, selector)

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def hover(self, element):
        webdriver.ActionChains(self.driver, duration=0).move_to_element(element).perform()
        self.until(lambda: self.script("return arguments[0].matches(':hover')", element))

    def tap(self, element):
        box = self.script("return arguments[0].getClientRects()[0]", element)
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind, points in (("touchStart", [point]), ("touchEnd", [])):
            self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def configure(self, **settings):
        """Fills the fields without typing, which takes long."""
        source = """for (const [name, value] of Object.entries(arguments[0])) {
            const field = document.getElementById("settings").elements[name];
            field[field.type === "checkbox" ? "checked" : "value"] = value;
            for (const kind of ["input", "change"]) field.dispatchEvent(new Event(kind, { bubbles: true }));
        }"""
        self.script(source, settings)

    def send(self, text):
        self.script("document.getElementById('message').focus()")
        self.driver.execute_cdp_cmd("Input.insertText", {"text": text})
        self.press(Keys.ENTER)

    def answer(self):
        """The text of the last answer, once it has ended."""
        return self.text(".answer:last-child[aria-busy=false] > .text")

    def ask(self, text):
        self.send(text)
        return self.answer()

    def leave(self):
        """The next page in this tab starts afresh."""
        self.script("Storage.prototype.setItem = () => {}; sessionStorage.clear()")
        self.driver.get("about:blank")

    def requests(self):
        """Those that the browser has sent since the last call."""
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        return [e["params"]["request"] for e in events if e["method"] == "Network.requestWillBeSent"]

    def console(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]


@contextlib.contextmanager
def proxy(server, prefix, chunks):
    """Yields a URL that has `server`'s GET routes under `prefix`, and answers a chat with `chunks`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            reply = server.http.get("/" + self.path.removeprefix(prefix))
            return self.reply(reply.status_code, reply.headers.items(), reply.content)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
            self.reply(200 if self.path == f"{prefix}v1/chat/completions" else 404, [], events.encode())

        def reply(self, status, headers, body):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    class Listener(http.server.ThreadingHTTPServer):
        request_queue_size = 64  # The default drops some of the browser's connections, for a second each.

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}{prefix}"
        finally:
            listener.shutdown()
