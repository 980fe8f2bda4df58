
// The explorer of tables. A cell is a number in its column's own units, the code of a level, or NaN if it is free.
const [DRAWS, BINS, showPrediction] = [2000, 24, predictionPanel()];
const bend = (x, [centre, width, mean, deviation]) => ((width ? Math.asinh((x - centre) / width) : x) - mean) / deviation;
const unbend = (z, [centre, width, mean, deviation]) => (width ? centre + width * Math.sinh(z * deviation + mean) : z * deviation + mean);

function encode(cells) {
  const units = model.columns.flatMap(({ size, scaling }, k) =>
    size > 1 ? Array.from({ length: size }, (_, code) => (Number.isNaN(cells[k]) ? NaN : +(code === cells[k]))) : [bend(cells[k], scaling)],
  );
  return Float64Array.from(units);
}

// Clamped Gibbs chains between the visible layer and the one above it.
function drawFromStack(cells, random) {
  const row = encode(cells);
  const draws = [];
  for (let n = 0, visible; n < 2 * DRAWS; n++) {
    if (n % 20 === 0) visible = fill(row);
    const drawn = settle(0, field(model.down[0], settle(1, field(model.up[0], visible), random)), random);
    visible = row.map((x, i) => (Number.isNaN(x) ? drawn[i] : x));
    const cellOf = ({ start, size, scaling }) => (size > 1 ? visible.indexOf(1, start) - start : unbend(visible[start], scaling));
    if (n % 20 >= 10) draws.push({ cells: model.columns.map(cellOf), score: 0 });
  }
  return draws;
}

// One group of the table model, given the fixed cells: its log weight, its mean and the root of its covariance.
function conditioned(group, cells) {
  let { score, mean, covariance } = group;
  const reals = mean.length;
  const without = (j) => {
    const column = Array.from(mean, (_, i) => covariance[i * reals + j] / Math.sqrt(covariance[j * reals + j]));
    covariance = Float64Array.from(covariance, (x, k) => x - column[Math.floor(k / reals)] * column[k % reals]);
    return column;
  };
  const free = [];
  model.table.columns.forEach(({ place, size, scaling }, k) => {
    if (Number.isNaN(cells[k] ?? NaN)) return size || free.push(place);
    if (size) return (score += Math.log(group.chances[place - reals + cells[k]]));
    const column = without(place);
    const miss = (bend(cells[k], scaling) - mean[place]) / column[place];
    score -= miss ** 2 / 2 + Math.log(column[place]);
    mean = Float64Array.from(mean, (x, i) => x + miss * column[i]);
  });
  return { ...group, score, mean, root: free.map(without) };
}

// Exact draws from the mixture, each weighed by the hidden units.
function drawFromTable(cells, random) {
  const { groups, columns, hidden, slope } = model.table;
  const given = groups.map((group) => conditioned(group, cells));
  const shares = softmax(given.map((group) => group.score));
  return Array.from({ length: DRAWS }, () => {
    const { mean, root, chances } = given[pick(shares, random)];
    const row = new Float64Array(slope.length);
    row.set(mean);
    for (const column of root) {
      const noise = normal(random);
      column.forEach((x, i) => (row[i] += noise * x));
    }
    const drawn = columns.map(({ place, size, scaling }, k) => {
      if (!size) return unbend(row[place], scaling);
      const code = Number.isNaN(cells[k] ?? NaN) ? pick(chances.subarray(place - mean.length).subarray(0, size), random) : cells[k];
      row[place + code] = 1;
      return code;
    });
    return { cells: drawn, score: sum(row.map((x, i) => x * slope[i])) + sum(field(hidden, row).map(softplus)) };
  });
}

function conditionals(cells) {
  const draws = (model.table ? drawFromTable : drawFromStack)(cells, seeded(0));
  const weights = softmax(draws.map((draw) => draw.score));
  return model.columns.map(({ levels, low, high }, k) => {
    const shares = new Array(levels?.length ?? BINS).fill(0);
    let mean = 0;
    draws.forEach((draw, n) => {
      const x = levels ? draw.cells[k] : Math.min(Math.max(draw.cells[k], low), high);
      shares[levels ? x : Math.min(BINS - 1, Math.floor((BINS * (x - low)) / (high - low)))] += weights[n];
      mean += weights[n] * x;
    });
    return { shares, mean };
  });
}

const short = (x) => String(+x.toPrecision(4));
// The cards stand in the order of the file, and the columns in that of the units.
const cards = model.columns.map(() => element(byId("columns"), "section"));
const views = model.columns.map(({ name, levels, low, high, order }) => {
  const card = cards[order];
  const label = element(card, "label", { className: "head" });
  element(label, "b", { textContent: name });
  if (levels) {
    const input = element(label, "select");
    for (const text of ["(free)", ...levels]) element(input, "option", { textContent: text });
    const showBars = bars(element(card, "div", { className: "scroll" }), levels);
    return { cell: () => (input.selectedIndex ? input.selectedIndex - 1 : NaN), show: ({ shares }) => showBars(shares) };
  }
  const input = element(label, "input", { type: "number", step: "any", placeholder: "free" });
  const chart = element(card, "div", { className: "histogram" });
  const bins = Array.from({ length: BINS }, () => element(chart, "i"));
  const axis = element(card, "p", { className: "axis" });
  const [, middle] = [short(low), "", short(high)].map((textContent) => element(axis, "span", { textContent }));
  const show = ({ shares, mean }) => {
    bins.forEach((bin, k) => (bin.style.height = `${(100 * shares[k]) / Math.max(...shares)}%`));
    middle.textContent = `${input.value ? "fixed at" : "mean"} ${short(input.value ? input.valueAsNumber : mean)}`;
  };
  return { cell: () => input.valueAsNumber, show };
});

function update() {
  const cells = views.map((view) => view.cell());
  conditionals(cells).forEach((found, k) => views[k].show(found));
  showPrediction(fill(encode(cells)));
}

byId("columns").oninput = update;
byId("columns").onreset = () => setTimeout(update);
byId("columns").onsubmit = (event) => event.preventDefault();
update();
