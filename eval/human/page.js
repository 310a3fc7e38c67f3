"use strict";
const element = (id) => document.getElementById(id);
const { sheet, version, columns, tasks } = JSON.parse(element("data").textContent);
const form = element("answers");
const inputs = [...form.querySelectorAll("input")];
const NO_FAULTS = "none";
const LISTED_TASKS = 12;
const LONGEST_NAME = 40;
let rater = "";
let at = 0;

// What the browser would not store, and the raters who would lose answers if the page were closed.
const unstored = new Map();
const unsavedRaters = new Set();

function read(key) {
  try {
    return unstored.get(key) ?? localStorage.getItem(key);
  } catch {
    return null;
  }
}

function write(key, value) {
  try {
    localStorage.setItem(key, value);
    unstored.delete(key);
  } catch {
    unstored.set(key, value);
    element("no-storage").hidden = false;
  }
}

const keyOf = (name) => `longloom ${sheet} ${name} ${rater.toLowerCase()}`;
const answersTo = (task) => JSON.parse(read(keyOf(task.id))) ?? {};

function isDone(task) {
  const given = answersTo(task);
  return columns.every((name) => given[name]);
}

// Random, and kept for this name in this browser. By it, the import tells two people of one name apart.
function browserId() {
  const key = `longloom browser ${rater.toLowerCase()}`;
  if (!read(key)) {
    const [number] = crypto.getRandomValues(new Uint32Array(1));
    // With a letter first, or a spreadsheet might take it for a number.
    write(key, "b" + number.toString(16).padStart(8, "0"));
  }
  return read(key);
}

function showProgress() {
  const done = tasks.filter(isDone).length;
  element("progress").value = done;
  element("done").textContent = `${done} done`;
  element("save").disabled = !done;
  element("finished").hidden = done < tasks.length;
  element("number").value = at + 1;
  // `required` cannot ask for one of several boxes.
  for (const group of form.querySelectorAll(".faults")) {
    const message = group.querySelector(":checked") ? "" : "Tick this text's faults, or No faults.";
    group.querySelector("input").setCustomValidity(message);
  }
}

function showTask() {
  tasks[at].pairs.forEach((pair, n) => {
    element(`prompt_${n + 1}`).textContent = pair.prompt;
    element(`text_${n + 1}a`).textContent = pair.texts[0];
    element(`text_${n + 1}b`).textContent = pair.texts[1];
  });
  const given = answersTo(tasks[at]);
  for (const input of inputs) input.checked = (given[input.name] ?? "").split("|").includes(input.value);
  element("task").textContent = `Task ${at + 1} of ${tasks.length}`;
  element("back").disabled = at === 0;
  element("next").textContent = at === tasks.length - 1 ? "Save answers" : "Next";
  showProgress();
}

function go(index) {
  at = Math.min(Math.max(0, Math.trunc(index) || 0), tasks.length - 1);
  write(keyOf("place"), String(at));
  element("returning").hidden = true;
  if (element("notice").classList.contains("stale")) element("notice").textContent = "";
  showTask();
  element("task").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function start(name) {
  rater = name.trim().normalize("NFC");
  element("name").textContent = rater;
  element("start").hidden = true;
  element("work").hidden = false;
  element("guide").open = false;
  go(Number(read(keyOf("place"))));
  element("returning").hidden = !tasks.some((task) => answersTo(task).answered);
}

function leave() {
  rater = "";
  element("notice").textContent = "";
  element("work").hidden = true;
  element("guide").open = true;
  element("start").hidden = false;
  element("start").reset();
  element("rater").focus();
}

function answer(input) {
  // "No faults" and a fault exclude each other.
  if (input.type === "checkbox" && input.checked) {
    for (const other of form.elements[input.name]) {
      if ((other.value === NO_FAULTS) !== (input.value === NO_FAULTS)) other.checked = false;
    }
  }
  const data = new FormData(form);
  const given = Object.fromEntries(columns.map((name) => [name, data.getAll(name).join("|")]));
  const key = keyOf(tasks[at].id);
  write(key, JSON.stringify({ ...given, answered: new Date().toISOString() }));
  if (unstored.has(key)) unsavedRaters.add(rater.toLowerCase());
  // The notice told of a file that lacks this answer. It keeps its place, or the answers would jump.
  element("notice").classList.add("stale");
  showProgress();
}

function asCsv(done) {
  // A spreadsheet would run a name that starts like a formula.
  const cell = (text) => `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const names = ["answered", ...columns];
  const rows = done.map((task) => {
    const given = answersTo(task);
    return [task.id, rater, ...names.map((name) => given[name]), browserId(), String(version)];
  });
  const header = ["task", "rater", ...names, "browser_id", "format_version"];
  return "\ufeff" + [header, ...rows].map((row) => row.map(cell).join(",") + "\n").join("");
}

function save() {
  const done = tasks.filter(isDone);
  // The name is there to be read. The id keeps the files of any two raters apart.
  const letters = [...rater.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-")].slice(0, LONGEST_NAME);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([asCsv(done)], { type: "text/csv" }));
  link.download = `answers-${sheet}-${letters.join("")}-${browserId()}.csv`;
  link.click();
  unsavedRaters.delete(rater.toLowerCase());
  const open = tasks.flatMap((task, index) => (isDone(task) ? [] : [index + 1]));
  const listed = open.slice(0, LISTED_TASKS).join(", ") + (open.length > LISTED_TASKS ? ", …" : ".");
  element("notice").className = open.length ? "notice" : "notice complete";
  element("notice").textContent =
    `Saved ${done.length} of ${tasks.length} tasks as ${link.download}. ` +
    (open.length ? `Not finished: ${listed}` : "Send that file back. Thank you!");
  element("notice").scrollIntoView({ block: "center" });
}

function onSubmit(id, act) {
  element(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

onSubmit("start", () => start(element("rater").value));
// Not when the field loses the focus: the click that took it would land on another task.
onSubmit("jump", () => go(element("number").value - 1));
onSubmit("answers", () => (at === tasks.length - 1 ? save() : go(at + 1)));
form.addEventListener("change", (event) => answer(event.target));
element("back").addEventListener("click", () => go(at - 1));
element("save").addEventListener("click", save);
element("leave").addEventListener("click", leave);
addEventListener("beforeunload", (event) => {
  if (unsavedRaters.size) event.preventDefault();
});
// Another tab has answered.
addEventListener("storage", () => {
  if (!rater) return;
  element("notice").classList.add("stale");
  showTask();
});
