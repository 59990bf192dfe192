// The closes, each marked with the trend that was answered when it was the newest bar.

const BARS_KEPT = 120;
const HEIGHT = 280;
const SHAPES = {
  up: [[0, 1], [-0.9, 2.6], [0.9, 2.6]],
  down: [[0, -1], [-0.9, -2.6], [0.9, -2.6]],
  flat: [[-0.7, 1], [0.7, 1], [0.7, 2.4], [-0.7, 2.4]],
};

const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const secondsOf = (time) => Date.parse(time) / 1000;
const price = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 8 }) ?? "–";

export class Chart {
  #bars = [];
  #marks = new Map();

  constructor(holder) {
    const axis = { stroke: colour("quiet"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
    const widest = (_, labels) => 20 + 7 * Math.max(4, ...(labels ?? []).map((label) => label.length));
    this.holder = holder;
    this.plot = new uPlot(
      {
        width: holder.clientWidth,
        height: HEIGHT,
        padding: [14, 14, 0, 0],
        tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
        cursor: { drag: { x: false } },
        axes: [axis, { ...axis, size: widest, values: (_, ticks) => ticks.map(price) }],
        series: [
          { label: "UTC", value: "{YYYY}-{MM}-{DD} {HH}:{mm}" },
          { label: "Close", stroke: colour("accent"), width: 2, points: { show: false }, value: (_, at) => price(at) },
        ],
        hooks: { draw: [() => this.#drawMarks()] },
      },
      [[], []],
      holder,
    );
    new ResizeObserver(() => this.plot.setSize({ width: holder.clientWidth, height: HEIGHT })).observe(holder);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.plot.redraw(true, true));
  }

  clear() {
    this.#marks.clear();
    this.show([], () => undefined);
  }

  mark(asOf, answer) {
    this.#marks.set(secondsOf(asOf), answer);
  }

  // Bars that have left the window stay, if the new window goes on from them.
  show(window, directionOf) {
    const fresh = window.map((bar) => [secondsOf(bar.time), bar.close]);
    const earlier = this.#bars.slice(0, Math.max(0, this.#bars.findIndex(([time]) => time === fresh[0]?.[0])));
    this.#bars = [...earlier, ...fresh].slice(-Math.max(BARS_KEPT, fresh.length));
    for (const time of this.#marks.keys()) if (time < this.#bars[0]?.[0]) this.#marks.delete(time);
    this.directionOf = directionOf;
    this.plot.setData([0, 1].map((column) => this.#bars.map((bar) => bar[column])));
    const marked = this.#bars.filter(([time]) => this.#marks.has(time)).length;
    const span = fresh.length ? `, from ${price(this.#bars[0][1])} to ${price(fresh.at(-1)[1])}` : "";
    this.holder.ariaLabel = `${this.#bars.length} closes${span}, ${marked} marked with an answer`;
  }

  #drawMarks() {
    const { ctx, bbox } = this.plot;
    const size = Math.max(2, Math.min(5, bbox.width / uPlot.pxRatio / this.#bars.length / 2)) * uPlot.pxRatio;
    ctx.save();
    for (const [time, close] of this.#bars) {
      const direction = this.#marks.has(time) && this.directionOf(this.#marks.get(time));
      if (!direction) continue;
      const [x, y] = [this.plot.valToPos(time, "x", true), this.plot.valToPos(close, "y", true)];
      ctx.fillStyle = colour(direction === "flat" ? "quiet" : direction)();
      ctx.beginPath();
      for (const [right, down] of SHAPES[direction]) ctx.lineTo(x + right * size, y + down * size);
      ctx.fill();
    }
    ctx.restore();
  }
}
