"use strict";
const element = (id) => document.getElementById(id);
const { sheet, columns, tasks } = JSON.parse(element("data").textContent);
const form = element("answers");
const inputs = [...form.querySelectorAll("input")];
const choices = columns.filter((name) => !name.startsWith("errors"));
let rater = "";
let at = 0;
let hasUnsavedWork = false;
const answers = {};

const keyOf = (name) => `longloom ${sheet} ${name} ${rater.toLowerCase()}`;

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    element("notice").textContent = "This browser cannot keep your progress. Save your answers before you leave.";
    hasUnsavedWork = Object.values(answers).some(Boolean);
    return null;
  }
}

function recall() {
  for (const task of tasks) {
    const kept = stored((store) => store.getItem(keyOf(task.id)));
    const [mine, theirs] = [answers[task.id], JSON.parse(kept)];
    answers[task.id] = !mine || theirs?.answered > mine.answered ? theirs : mine;
  }
}

const isDone = (task) => choices.every((name) => answers[task.id]?.[name]);

function count() {
  const done = tasks.filter(isDone).length;
  element("progress").value = done;
  element("done").textContent = `${done} done`;
  element("save").disabled = !done;
}

function show(index) {
  at = Math.min(Math.max(0, Math.trunc(index) || 0), tasks.length - 1);
  tasks[at].pairs.forEach((pair, n) => {
    element(`prompt_${n + 1}`).textContent = pair.prompt;
    element(`text_${n + 1}a`).textContent = pair.texts[0];
    element(`text_${n + 1}b`).textContent = pair.texts[1];
  });
  const given = answers[tasks[at].id] ?? {};
  for (const input of inputs) input.checked = (given[input.name] ?? "").split("|").includes(input.value);
  element("number").value = at + 1;
  element("back").disabled = at === 0;
  element("next").textContent = at === tasks.length - 1 ? "Save answers" : "Next";
  count();
}

function go(index) {
  show(index);
  stored((store) => store.setItem(keyOf("place"), at));
  scrollTo(0, 0);
}

function save() {
  recall();
  // A spreadsheet would run a name that starts like a formula.
  const cell = (text) => `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const names = ["answered", ...columns];
  const rows = tasks.filter(isDone).map((task) => [task.id, rater, ...names.map((name) => answers[task.id][name])]);
  const text = [["task", "rater", ...names], ...rows].map((row) => row.map(cell).join(",") + "\n").join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff" + text], { type: "text/csv" }));
  link.download = `answers-${sheet}-${rater.replace(/[^\p{L}\p{N}]+/gu, "-")}.csv`;
  link.click();
  hasUnsavedWork = false;
  const open = tasks.flatMap((task, index) => (isDone(task) ? [] : [index + 1]));
  const listed = open.slice(0, 12).join(", ") + (open.length > 12 ? ", …" : "");
  element("notice").textContent = open.length ? `Saved ${rows.length} task(s). Not finished: ${listed}` : "";
}

form.addEventListener("change", () => {
  const data = new FormData(form);
  const id = tasks[at].id;
  answers[id] = Object.fromEntries(columns.map((name) => [name, data.getAll(name).join("|")]));
  answers[id].answered = new Date().toISOString();
  stored((store) => store.setItem(keyOf(id), JSON.stringify(answers[id])));
  count();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (at === tasks.length - 1) save();
  else go(at + 1);
});
element("start").addEventListener("submit", (event) => {
  event.preventDefault();
  rater = element("rater").value.trim();
  stored((store) => store.setItem("longloom rater", rater));
  recall();
  element("start").hidden = true;
  element("work").hidden = false;
  element("guide").open = false;
  go(Number(stored((store) => store.getItem(keyOf("place")))));
});
element("back").addEventListener("click", () => go(at - 1));
element("number").addEventListener("change", (event) => go(event.target.value - 1));
element("save").addEventListener("click", save);
addEventListener("beforeunload", (event) => hasUnsavedWork && event.preventDefault());
// Another tab has answered.
addEventListener("storage", () => {
  if (!rater) return;
  recall();
  show(at);
});
element("rater").value = stored((store) => store.getItem("longloom rater")) ?? "";
