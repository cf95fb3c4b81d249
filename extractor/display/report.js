// Steps the machine through the word that the reader types. Tokens only ever reach the page as text.
"use strict";
const element = (id) => document.getElementById(id);
const machine = JSON.parse(element("machine").textContent);
const MOST_BUTTONS = 200;

const RELATIONS = {
  "<": (d) => d < 0, "<=": (d) => d <= 0, "=": (d) => d === 0,
  ">": (d) => d > 0, ">=": (d) => d >= 0, "!=": (d) => d !== 0,
};
const firstHolding = (cases, counters) => cases.find(([guard]) => guard.every(([weights, relation, bound]) =>
  RELATIONS[relation](weights.reduce((sum, weight, i) => sum + weight * counters[i], -bound))));
const situation = ([state, stack]) => state + "," + (stack.at(-1) ?? 0);

// A configuration is a state, and its counters, its stack or its last output.
const KINDS = {
  finite: {
    step: ([state], symbol) => [machine.next[state][symbol], []],
    show: ([state]) => "s" + state,
    output: ([state]) => machine.outputs[state],
  },
  mealy: {
    step: ([state], symbol) => [machine.next[state][symbol], machine.outputs[state][symbol]],
    show: ([state]) => "s" + state,
    output: ([, last]) => (typeof last === "string" ? last : "no output"),
  },
  counter: {
    step([state, counters], symbol) {
      const [, updates, target] = firstHolding(machine.next[state][symbol], counters);
      return [target, updates.map(([keeps, amount], i) => keeps * counters[i] + amount)];
    },
    show: ([state, counters]) =>
      [machine.states[state], ...counters.map((value, i) => machine.counters[i] + "=" + value)].join(" "),
    output: ([state, counters]) => firstHolding(machine.outputs[state], counters)[1],
  },
  pushdown: {
    step(config, symbol) {
      const [target, pop, push] = machine.next[situation(config)][symbol];
      return [target, (pop ? config[1].slice(0, -1) : config[1]).concat(push ? [push] : [])];
    },
    show: ([state, stack]) => "s" + state + " [" + stack.map((top) => machine.symbols[top]).join(" ") + "]",
    output: (config) => machine.outputs[situation(config)],
  },
};

let configs = [], position = 0, timer;

const MOST_SYMBOLS = 100000;
const PIECE = /("(?:[^"\\]|\\.)*"|\S+?)(?:\^([0-9]+))?(?!\S)/g;

// As words are printed: tokens apart, each perhaps in quotes and with a count, as in 1 0^185.
function writtenOut(text) {
  const word = [];
  for (const [, piece, count] of text.matchAll(PIECE)) {
    if (word.length + Number(count ?? 1) > MOST_SYMBOLS) return undefined;
    if (["ε", '""'].includes(piece)) continue;
    let token = piece;
    try {
      if (piece.startsWith('"')) token = JSON.parse(piece);
    } catch { /* the quote is part of the token */ }
    for (let i = 0; i < Number(count ?? 1); i++) word.push(token);
  }
  return word;
}

function parse(text) {
  const known = (token) => machine.alphabet.includes(token);
  const readings = [[...text], text.trim().split(/\s+/), text.split(",").map((part) => part.trim()), writtenOut(text)];
  if (text.startsWith("ε ")) readings.unshift(writtenOut(text));
  else if (known(text)) return [text];
  else if (["", "ε"].includes(text.trim())) return [];
  return readings.find((word) => word?.every(known));
}

function show(wanted) {
  for (const marked of document.querySelectorAll(".here")) marked.classList.remove("here");
  if (!configs.length) return;
  position = Math.max(0, Math.min(wanted, configs.length - 1));
  const kind = KINDS[machine.kind], config = configs[position];
  element("s" + config[0])?.classList.add("here");
  if (position) element("s" + configs[position - 1][0] + "s" + config[0])?.classList.add("here");
  [...element("steps").children].forEach((button, i) => button.toggleAttribute("aria-current", i === position));
  element("status").textContent =
    "After " + position + " of " + (configs.length - 1) + ": " + kind.show(config) + ", " + kind.output(config);
}

function read() {
  clearInterval(timer);
  const word = parse(element("word").value);
  configs = word ? [[0, (machine.counters ?? []).map(() => 0)]] : [];
  for (const token of word ?? []) configs.push(KINDS[machine.kind].step(configs.at(-1), machine.alphabet.indexOf(token)));
  element("steps").replaceChildren(...(word ? ["start", ...word] : []).slice(0, MOST_BUTTONS).map((token, i) =>
    Object.assign(document.createElement("button"), { textContent: token, onclick: () => show(i) })));
  element("status").textContent = "The tokens are: " + machine.alphabet.join(", ");
  show(Infinity);
}

if (machine) {
  element("word").placeholder = "tokens: " + machine.alphabet.slice(0, 8).join(" ");
  element("word").oninput = read;
  element("back").onclick = () => show(position - 1);
  element("forward").onclick = () => show(position + 1);
  element("play").onclick = () => {
    clearInterval(timer);
    show(0);
    timer = setInterval(() => (position + 1 < configs.length ? show(position + 1) : clearInterval(timer)), 600);
  };
  read();
} else {
  element("stepper").textContent = "This machine is too large, or not reduced. Save it as .json, and use extractor run --trace.";
}
