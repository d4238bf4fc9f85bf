// The console's only script. The server renders every page; this keeps one fresh by fetching it again, and follows a
// run's output. Users' text is only ever set as text.

const $ = (selector) => document.querySelector(selector);
const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));
const parse = (text) => new DOMParser().parseFromString(text, "text/html");
const main = $("main");

function remember(name, value) {
  document.cookie = `schedd_${name}=${value}; path=/console; max-age=31536000; samesite=lax`;
}

// Makes `old` like `fresh` in place, so that focus, selection and scrolling survive. What a person may be using is
// marked `data-keep`, and left alone.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const identity = (node) => `${node.nodeName} ${node.id} ${node.dataset?.key} ${node.dataset?.keep}`;
  const spare = Map.groupBy(old.childNodes, identity);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(identity(child))?.shift(), child]);
  for (const node of [...spare.values()].flat()) node.remove();
  pairs.forEach(([own, child], index) => {
    if (own) morph(own, child);
    if (old.childNodes[index] !== (own ?? child)) old.insertBefore(own ?? child, old.childNodes[index] ?? null);
  });
}

let latestRefresh = 0;
async function refresh() {
  const turn = ++latestRefresh;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(20_000) }).catch(() => null);
  const text = await response?.text().catch(() => null);
  if (turn !== latestRefresh) return;
  // The sign-in has ended.
  if (response?.redirected) return location.reload();
  const page = text && response.status < 500 ? parse(text) : null;
  $("#stale").hidden = Boolean(page?.querySelector("#main"));
  if (!$("#stale").hidden) return;
  morph(main, page.querySelector("#main"));
  morph($("#zone"), page.querySelector("#zone"));
  followOutput();
}

// A page that is slow to make is asked for less often.
async function keepFresh() {
  for (let took = 0; main.dataset.refresh; ) {
    await sleep(Math.max(main.dataset.refresh * 1000, Math.min(took * 10, 15_000)));
    const start = performance.now();
    if (!document.hidden) await refresh();
    took = performance.now() - start;
  }
}

// Past this many characters, the oldest output leaves the page.
const OUTPUT_KEPT = 4_000_000;
const output = { attempts: new Map(), length: 0, stream: null, readThrough: null };

async function followOutput() {
  const { source, fence } = $("#output")?.dataset ?? {};
  if (!fence || output.stream || output.readThrough === fence || document.hidden) return;
  const stream = (output.stream = new AbortController());
  const query = new URLSearchParams({ after: [...output.attempts].map(([own, { end }]) => `${own}:${end}`) });
  if ($("#log-shard")?.value) query.set("shard", $("#log-shard").value);
  try {
    const response = await fetch(`${source}?${query}`, { signal: stream.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done && !stream.signal.aborted; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      showOutput(lines.map((line) => JSON.parse(line)));
    }
    if (response.ok && !stream.signal.aborted) output.readThrough = fence;
  } catch {
    // The next refresh takes the stream up where it broke.
  }
  if (output.stream === stream) output.stream = null;
}

function showOutput(pieces) {
  const log = $("#log");
  const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 24;
  const element = (name, textContent) => Object.assign(document.createElement(name), { textContent });
  for (const { error, fence, end, heading, cut, text } of pieces) {
    if (error) throw new Error(error.message);
    let block = output.attempts.get(fence)?.block;
    if (!block?.isConnected) log.appendChild((block = element("div"))).append(element("b", heading));
    if (cut) block.append(element("mark", `… ${cut} …`));
    // Terminal colour codes would show as litter.
    block.append(text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, ""));
    output.attempts.set(fence, { block, end });
    output.length += text.length;
    while (output.length > OUTPUT_KEPT && log.children.length > 1) {
      output.length -= log.removeChild(log.firstChild).textContent.length;
    }
  }
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function stopOutput() {
  output.stream?.abort();
  output.stream = null;
}

let latestPreview = 0;
async function preview(form) {
  const turn = ++latestPreview;
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch("/console/job/preview", { method: "POST", body }).catch(() => null);
  const text = response?.ok && !response.redirected ? await response.text() : "";
  if (turn === latestPreview) $("#preview").replaceChildren(...parse(text).body.childNodes);
}

function filter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  refresh();
}

function describeBox(menu) {
  const box = menu.form.elements[menu.dataset.describes];
  box.placeholder = menu.selectedOptions[0].dataset.example;
  box.disabled = !menu.value;
  box.required = true;
}

function checkJson(box) {
  try {
    box.setCustomValidity(JSON.parse(box.value.trim() || "{}").constructor === Object ? "" : box.dataset.json);
  } catch {
    box.setCustomValidity(box.dataset.json);
  }
}

let typing;
document.addEventListener("input", ({ target }) => {
  if (target.dataset.describes) describeBox(target);
  if (target.dataset.json) checkJson(target);
  if (target.id === "log-shard") {
    stopOutput();
    Object.assign(output, { attempts: new Map(), length: 0, readThrough: null });
    $("#log").replaceChildren();
    followOutput();
  }
  const update = target.form?.matches("#editor") ? preview : target.form?.matches("[data-filters]") && filter;
  clearTimeout(typing);
  if (update) typing = setTimeout(update, 200, target.form);
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const { opens, closes, language, themeSwitch } = button?.dataset ?? {};
  if (opens) document.getElementById(opens).showModal();
  if (closes === "") button.closest("dialog").close();
  if (language) {
    remember("language", language);
    location.reload();
  }
  if (themeSwitch === "") {
    const root = document.documentElement.dataset;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (root.theme === "auto" ? system : root.theme) === "dark" ? "light" : "dark";
    remember("theme", (root.theme = other === system ? "auto" : other));
  }
});

document.addEventListener("keydown", (event) => {
  const search = $("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

// A browser keeps only a few connections to a host, so a hidden tab gives up its stream.
document.addEventListener("visibilitychange", () => (document.hidden ? stopOutput() : main.dataset.refresh && refresh()));
// A page brought back from the browser's memory has forms whose request ids may have been used.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (!document.cookie.split("; ").includes(`schedd_zone=${zone}`)) {
  remember("zone", zone);
  if (main.dataset.refresh) refresh();
}
document.querySelectorAll("[data-describes]").forEach(describeBox);
$("#zones")?.append(...Intl.supportedValuesOf("timeZone").map((name) => new Option(name)));
const current = $(".graph [aria-current] rect");
if (current) $(".graph").scrollTo(current.x.baseVal.value - 80, current.y.baseVal.value - 200);
followOutput();
keepFresh();
