// The maths of a DBN. The page's script is this file, followed by images.js or table.js.
"use strict";

const floats = (text) => new Float32Array(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
const model = JSON.parse(document.getElementById("model").textContent, (_, v) => (v?.f32 === undefined ? v : floats(v.f32)));
const sigmoid = (x) => 1 / (1 + Math.exp(-x));
const softplus = (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));
const sum = (values) => values.reduce((a, b) => a + b, 0);
const byId = (id) => document.getElementById(id);

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function softmax(scores) {
  const peak = scores.reduce((a, b) => Math.max(a, b));
  const weights = scores.map((score) => Math.exp(score - peak));
  const total = sum(weights);
  return weights.map((weight) => weight / total);
}

// A counter, scrambled by the finaliser of MurmurHash3. It never gives 0 or 1.
function seeded(seed) {
  let counter = Math.imul(seed + 1, 0x2545f491);
  return () => {
    let x = (counter = (counter + 0x9e3779b9) | 0);
    x = Math.imul(x ^ (x >>> 16), 0x85ebca6b);
    x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
    return (((x ^ (x >>> 16)) >>> 0) + 0.5) / 2 ** 32;
  };
}

const normal = (random) => Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random());
const bits = (chances, random) => chances.map((chance) => +(random() < chance));

function pick(chances, random) {
  let left = random();
  const index = chances.findIndex((chance) => (left -= chance) < 0);
  return index < 0 ? chances.length - 1 : index;
}

// A layer's weight is (outputs, inputs). Filters list where each of their weights and units lies.
function field(layer, inputs) {
  const { weight, bias, filters } = layer;
  if (!filters) {
    const out = Float64Array.from(bias);
    inputs.forEach((x, i) => {
      if (x) for (let j = 0; j < out.length; j++) out[j] += x * weight[j * inputs.length + i];
    });
    return out;
  }
  const { taps, corners, blocks, count } = filters;
  const out = layer.scale ? new Float64Array(bias.length) : new Float64Array(count).fill(-Infinity);
  blocks.forEach((block, unit) => {
    const [map, corner] = [Math.floor(unit / corners.length), corners[unit % corners.length]];
    if (layer.scale) {
      const share = inputs[block] * filters.shares[unit];
      if (share) taps.forEach((tap, k) => (out[corner + tap] += share * weight[map * taps.length + k]));
    } else {
      const own = taps.reduce((total, tap, k) => total + inputs[corner + tap] * weight[map * taps.length + k], bias[map]);
      out[block] = own + softplus(out[block] - own);
    }
  });
  return layer.scale ? out.map((x, i) => x * layer.scale[i] + bias[i]) : out;
}

// The means of a layer, or with `random` a draw. Only the lowest has other units than binary ones.
function settle(depth, fields, random) {
  if (depth) return random ? bits(fields.map(sigmoid), random) : fields.map(sigmoid);
  const out = fields.map((x, i) => {
    if (model.noise[i]) return random ? x + model.noise[i] * normal(random) : x;
    return random ? +(random() < sigmoid(x)) : sigmoid(x);
  });
  for (const [start, size] of model.groups) {
    const chances = softmax(fields.slice(start, start + size));
    const winner = random && pick(chances, random);
    out.set(random ? chances.map((_, k) => +(k === winner)) : chances, start);
  }
  return out;
}

function passUp(visible, layers = model.up) {
  const means = [visible];
  for (const layer of layers) means.push(field(layer, means.at(-1)).map(sigmoid));
  return means;
}

// From the states of one layer to the visible means.
function passDown(depth, values, random) {
  while (depth--) values = settle(depth, field(model.down[depth], values), depth ? random : undefined);
  return values;
}

// Each NaN becomes its mean-field expectation.
function fill(row) {
  let filled = row.map((x, i) => (Number.isNaN(x) ? model.means[i] : x));
  for (let round = 0; round < 25 && row.some(Number.isNaN); round++) {
    const back = passDown(1, field(model.up[0], filled).map(sigmoid));
    filled = row.map((x, i) => (Number.isNaN(x) ? back[i] : x));
  }
  return filled;
}

// Class probabilities, or the targets in their own units.
function predict(row) {
  if (model.network) {
    const outputs = field(model.network.at(-1), passUp(row, model.network.slice(0, -1)).at(-1));
    return model.classes ? softmax(outputs) : outputs;
  }
  const base = field(model.up.at(-1), passUp(row, model.up.slice(0, -1)).at(-1));
  return softmax(model.labels.map(({ bias, shift }) => bias + sum(base.map((x, j) => softplus(x + shift[j])))));
}

// A Gibbs chain in the top RBM. Its first sweeps anneal from independent units, as the package's do.
function newChain(seed, label) {
  const random = seeded(seed);
  return { random, label, sweeps: 0, below: settle(model.up.length - 1, model.base, random), current: label ?? 0 };
}

function sweep(chain) {
  const [depth, { random }] = [model.up.length - 1, chain];
  const beta = Math.min(1, ++chain.sweeps / model.annealing);
  const shift = model.labels[chain.current]?.shift;
  const fields = field(model.up[depth], chain.below).map((x, j) => beta * (x + (shift?.[j] ?? 0)));
  chain.hidden = bits(fields.map(sigmoid), random);
  const pulls = field(model.down[depth], chain.hidden);
  chain.below = settle(depth, pulls.map((x, i) => beta * x + (1 - beta) * model.base[i]), random);
  const scores = model.labels.map(({ bias, weights }) => beta * (bias + sum(chain.hidden.map((h, j) => h * weights[j]))));
  chain.current = chain.label ?? (scores.length ? pick(softmax(scores), random) : 0);
}

const chainPicture = (chain) =>
  model.up.length > 1 ? passDown(model.up.length - 1, chain.below, chain.random) : passDown(1, chain.hidden);

// Returns a function that shows a list of shares as labelled bars.
function bars(parent, names) {
  const rows = names.map((name) => {
    const row = element(parent, "label", { className: "bar" });
    element(row, "span", { textContent: name });
    return [element(row, "meter"), element(row, "span")];
  });
  return (shares) =>
    rows.forEach(([meter, text], k) => {
      meter.value = shares[k];
      text.textContent = `${(100 * shares[k]).toFixed(1)}%`;
    });
}

function predictionPanel() {
  if (!model.targets) return () => {};
  const panel = byId("prediction");
  if (model.classes) {
    const show = bars(panel, model.classes);
    return (row) => show(predict(row));
  }
  const lines = model.targets.map(() => element(panel, "p", { className: "figure" }));
  return (row) => predict(row).forEach((x, k) => (lines[k].textContent = `${model.targets[k]}: ${+x.toPrecision(5)}`));
}
