// Shows the matches of a search or a live tail as the broker streams them, and stops and continues it.
//
// Each line of the stream has its rows and the place after them. So a stream that ends anywhere can be continued from the last
// line that was shown, and no match is missed or repeated.

const tailRows = 200;
const shownRemarks = 10;

const byID = (id) => document.getElementById(id);
const section = byID("search");
const isTail = section?.hasAttribute("data-tail");

const endings = {
  done: "Done",
  incomplete: "Incomplete",
  failed: "Failed",
  full: "Paused, with more to search",
  expired: "Paused",
  stopped: "Stopped",
  broken: "Interrupted",
};

let running = null; // It is the AbortController of the stream, while there is one.
let resume = null; // It is null before the first line, and empty if the search cannot go on.
let matches = 0;
let remarks = 0;
// A stream counts from 0, so those of the earlier streams are added.
let earlier = { records: 0, passed: 0, skipped: 0 };
let totals = earlier;

function counted(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

function remark(text) {
  if (++remarks > shownRemarks) byID("remarks").lastChild.remove();
  const more = remarks > shownRemarks ? ` (and ${remarks - shownRemarks} more like this)` : "";
  byID("remarks").append(Object.assign(document.createElement("p"), { className: "notice", textContent: text + more }));
}

// The rows were rendered by the broker, which escapes all that clients have written.
function addRows(html) {
  const parsed = Object.assign(document.createElement("template"), { innerHTML: html });
  const rows = [...parsed.content.children];
  const body = byID("records").tBodies[0];
  if (isTail) body.prepend(...rows.reverse());
  else body.append(...rows);
  while (isTail && body.rows.length > tailRows) body.lastElementChild.remove();
  matches += rows.length;
  byID("none").hidden = matches > 0;
}

function show(event) {
  resume = event.resume;
  event.remarks?.forEach(remark);
  if (event.end === "failed") return;
  addRows(event.rows);
  totals = Object.fromEntries(Object.entries(earlier).map(([name, count]) => [name, count + event[name]]));

  let counts = `${counted(matches, "match", "matches")} among ${counted(totals.records, "record")}`;
  if (isTail && matches > tailRows) counts += `; the last ${tailRows} are shown`;
  if (isTail && event.left > 0) counts += `; ${counted(event.left, "offset")} behind`;
  if (totals.skipped > 0) counts += `; ${counted(totals.skipped, "offset")} came too fast, and were skipped`;
  byID("counts").textContent = counts;
  byID("waiting").hidden = !event.waiting;
  byID("waiting").textContent = `Waiting: ${event.waiting}`;
  if (isTail) setState(event.waiting ? "Waiting" : "Live");
  else byID("progress").value = event.end === "done" ? 100 : (99 * totals.passed) / Math.max(1, totals.passed + event.left);
}

function setState(text) {
  if (byID("state").textContent !== text) byID("state").textContent = text; // A screen reader would repeat it otherwise.
}

// readStream returns why the stream has ended.
async function readStream(signal) {
  // The base is not location.href, which fetch refuses if a user name was typed into it.
  const url = new URL(section.dataset.stream, location.origin + location.pathname);
  if (resume) url.searchParams.set("resume", resume);
  const reply = await fetch(url, { signal });
  if (!reply.ok) throw new Error(await reply.text());

  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read();
    signal.throwIfAborted();
    if (done) throw new Error("The broker has ended the stream.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const event of lines.filter(Boolean).map((line) => JSON.parse(line))) {
      show(event);
      if (event.end) return event.end;
    }
  }
}

async function run() {
  running = new AbortController();
  Object.assign(byID("toggle"), { hidden: false, textContent: "Stop" });
  setState(isTail ? "Connecting" : "Searching");

  let end;
  do {
    earlier = totals;
    end = await readStream(running.signal).catch((error) => {
      if (running.signal.aborted) return "stopped";
      remark(error instanceof TypeError ? "The broker does not answer." : error.message);
      return "broken";
    });
  } while (end === "expired" && resume && !document.hidden);

  running = null;
  setState(end === "done" && remarks > 0 ? "Done, with the remarks below" : endings[end]);
  byID("waiting").hidden = true;
  if (resume === "" && ["full", "expired", "stopped"].includes(end)) {
    remark("A search of so many partitions cannot be continued here. Choose one partition, or use klamm consume.");
  }
  if (end === "done") byID("none").textContent = "No record matches.";
  Object.assign(byID("toggle"), { hidden: resume === "", textContent: "Continue" });
}

if (section) {
  byID("toggle").addEventListener("click", () => (running ? running.abort() : run()));
  addEventListener("pagehide", () => running?.abort());
  run();
}
