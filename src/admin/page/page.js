// Names come from clients, so all text enters the page through `append`, never as markup.
"use strict";

const REFRESH_INTERVAL_MS = 2000;
const REQUEST_TIMEOUT_MS = 10000;
const REASON_DESCRIPTIONS = {
  authorization: "HMS authorizes each user",
  cache_off: "the cache mode is off",
  connection_settings: "the client called setMetaConf",
  exception: "HMS returned an error or “not found”, which is never cached",
  database_failed: "a validation query to the metastore's database failed",
  excluded: "a cache rule excludes the table or database",
  index_unready: "the partition index was not loaded, or not recently validated",
  no_validation: "no notification log validates the read, and max_staleness is 0",
  log_lagging: "waiting for the notification log took longer than forwarding would",
  lookup_failed: "HMS returned an error for the table or database",
  partition_not_found: "a requested partition does not exist",
  remote_database: "the table is in a remote database",
  table_kind: "Iceberg, transactional and some other tables are always forwarded",
  too_large: "the reply or the partition index does not fit in the cache",
  unusual_call: "the call has an option that the partition index does not support",
  write_ids: "the reply depends on the caller's transaction",
  write_running: "a write to the object was in progress",
};
const DEFAULT_REASON_DESCRIPTION = "the proxy could not guarantee the same reply as HMS";

const getElement = (id) => document.getElementById(id);
const formatCount = (number) => Math.round(number).toLocaleString("en");
const formatPercentage = (fraction) => `${+(100 * fraction).toFixed(1)}%`;
const createUnitFormatter = (units) => (value) => {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${+(value / size).toPrecision(3)} ${unit}`;
};
const formatBytes = createUnitFormatter([[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
const formatDuration = createUnitFormatter([[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "days"]]);

function createElement(tag, attributes, ...children) {
  const isSvg = ["path", "line", "text"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

// A heading that starts with # marks a numeric column.
function renderTable(id, headings, rows) {
  const createRow = (tag, cells) =>
    createElement("tr", {}, ...cells.map((cell, index) => createElement(tag, headings[index][0] === "#" ? { class: "number" } : {}, cell)));
  const head = createRow("th", headings.map((heading) => heading.replace("#", "")));
  const placeholder = createElement("tr", {}, createElement("th", {}, "None"));
  getElement(id).replaceChildren(...(rows.length ? [head, ...rows.map((cells) => createRow("td", cells))] : [placeholder]));
}

// `scale.ticks` lists the y-axis values in ascending order. `scale.transform` maps a value to a linear coordinate.
function drawChart(id, history, keys, scale, format) {
  const [left, right, top, bottom] = [52, 394, 8, 118];
  const last = history.at(-1)?.time ?? Date.now() / 1000;
  const first = Math.min(history[0]?.time ?? last, last - 60);
  const x = (seconds) => left + ((right - left) * (seconds - first)) / (last - first);
  const [low, high] = [scale.ticks[0], scale.ticks.at(-1)].map(scale.transform);
  const y = (value) => bottom - ((bottom - top) * Math.max(0, scale.transform(value) - low)) / (high - low);
  const grid = scale.ticks.flatMap((tick) => [
    createElement("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
    createElement("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
  ]);
  const timeLabels = [[first, "start"], [last, "end"]].map(([seconds, anchor]) =>
    createElement("text", { x: x(seconds), y: 136, "text-anchor": anchor }, new Date(seconds * 1000).toLocaleTimeString()));
  const lines = keys.map((key, series) => {
    const pathCommands = history.map((sample, index) =>
      sample[key] === null ? "" : `${history[index - 1]?.[key] == null ? "M" : "L"}${x(sample.time)} ${y(sample[key])}h0`);
    return createElement("path", { d: pathCommands.join(""), class: ["primary", "secondary"][series] });
  });
  getElement(id).replaceChildren(...grid, ...timeLabels, ...lines);
}

function drawCharts(history) {
  const createLinearScale = (top) => ({ ticks: [0, top / 2, top], transform: (value) => value });
  const peak = Math.max(2, ...history.map((sample) => sample.calls_per_second));
  const step = 2 * 10 ** Math.floor(Math.log10(peak / 2));
  drawChart("hits", history, ["hit_rate"], createLinearScale(1), formatPercentage);
  drawChart("rate", history, ["calls_per_second"], createLinearScale(step * Math.ceil(peak / step)), formatCount);
  drawChart("latency", history, ["p50_seconds", "p99_seconds"], { ticks: [1e-5, 1e-3, 0.1, 60], transform: Math.log }, formatDuration);
}

function renderSummary(status) {
  const { hit = 0, miss = 0, forward = 0, write = 0, failed = 0 } = status.calls;
  const reads = hit + miss + forward;
  const lag = status.log_lag_seconds;
  const statistics = [
    ["Hit rate", reads ? formatPercentage(hit / reads) : "–", `of ${formatCount(reads)} reads`],
    ["HMS time saved", status.saved_seconds ? formatDuration(status.saved_seconds) : "–", "an estimate"],
    ["Writes", formatCount(write), `${formatCount(failed)} calls failed`],
    ["Clients", formatCount(status.client_connections), `${formatCount(status.queued_calls)} calls queued`],
    ["Cache", formatBytes(status.cache_bytes), `of ${formatBytes(status.cache_limit_bytes)} · RSS ${formatBytes(status.resident_bytes)}`],
    ["Log lag", lag === null ? "–" : formatDuration(lag), lag === null ? "notification log inactive" : `${formatCount(status.log_backlog_events)} events behind`],
  ];
  getElement("statistics").replaceChildren(...statistics.map(([name, value, note]) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value, createElement("small", {}, note)))));
}

function renderTables(status) {
  renderTable("members", ["Member", "Hive", "State", "#In flight", "#Idle"], status.members.map((member) => [
    member.uri,
    member.version ?? "",
    createElement("span", { class: member.health }, [member.health, member.drained && "drained", member.trouble].filter(Boolean).join(": ")),
    formatCount(member.calls),
    formatCount(member.idle_connections),
  ]));
  renderTable("forwarded", ["Reason", "#Reads"], Object.entries(status.forwarded).sort((a, b) => b[1] - a[1]).map(([reason, reads]) =>
    [createElement("span", {}, reason, " ", createElement("small", {}, REASON_DESCRIPTIONS[reason] ?? DEFAULT_REASON_DESCRIPTION)), formatCount(reads)]));
  renderTable("hottest", ["Table", "#Reads", "#Hit rate"], status.hottest_tables.map((row) =>
    [row.table, formatCount(row.reads), formatPercentage(row.hits / row.reads)]));
  renderTable("largest", ["Table", "#Partitions", "#Memory"], status.largest_tables.map((row) =>
    [row.table, formatCount(row.partitions), formatBytes(row.bytes)]));
  renderTable("full-scans", ["Table", "Client", "#Scans"], status.whole_fetches.map((row) =>
    [row.table, createElement("span", {}, row.user ?? "", " ", createElement("small", {}, row.client)), formatCount(row.reads)]));
}

let renderedFindingsJson;

// Unchanged findings are not rendered again, so that expanded advice stays expanded.
function renderFindings(findings, canCache) {
  if (renderedFindingsJson === JSON.stringify(findings)) return;
  renderedFindingsJson = JSON.stringify(findings);
  const renderFinding = ({ text, advice }) =>
    [text, advice ? createElement("details", {}, createElement("summary", {}, "Advice"), createElement("pre", {}, advice)) : ""];
  getElement("notice").hidden = canCache;
  getElement("notice").replaceChildren(...(canCache ? [] : renderFinding(findings[0])));
  getElement("findings").replaceChildren(...findings.flatMap((finding) =>
    [createElement("dt", {}, finding.topic), createElement("dd", {}, ...renderFinding(finding))]));
}

// `fetch` sends each character of a header value as one byte, and the proxy decodes the bytes as UTF-8.
const encodeHeaderValue = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function refreshStatus() {
  const token = sessionStorage.getItem("token");
  let errorMessage = "";
  try {
    const headers = token ? { Authorization: `Bearer ${encodeHeaderValue(token)}` } : {};
    const response = await fetch("status", { headers, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    getElement("login").hidden = response.status !== 401;
    if (response.ok) {
      const status = await response.json();
      getElement("about").textContent = `${status.version} · up ${formatDuration(Math.max(1, status.uptime_seconds))} · cache ${status.mode}`;
      renderSummary(status);
      drawCharts(status.history);
      renderTables(status);
      renderFindings(status.findings, status.can_cache);
      document.querySelector("main").hidden = false;
    } else {
      errorMessage = response.status === 401 ? token && "The admin token is incorrect." : await response.text();
    }
  } catch (error) {
    errorMessage = `The proxy is not responding (${error.message}).`;
  }
  getElement("error").hidden = !errorMessage;
  getElement("error").textContent = errorMessage;
}

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", getElement("token").value.trim());
  refreshStatus();
});

(async function pollStatus() {
  await refreshStatus();
  setTimeout(pollStatus, REFRESH_INTERVAL_MS);
})();
