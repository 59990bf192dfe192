// A symbol's bars with their marks, drawn by TradingView's Lightweight Charts.

import { h, write } from "./dom.js";
import { counted, figure, moment, price, seconds } from "./format.js";
import { AreaSeries, CandlestickSeries, createChart, createSeriesMarkers, HistogramSeries } from "./lightweight_charts.js";
import { KINDS } from "./marks.js";

const SHAPES = {
  headline: { shape: "square", position: "aboveBar", size: 0.7 },
  answer: { shape: "circle", position: "belowBar", size: 0.7 },
  alert: { shape: "arrowDown", position: "aboveBar", size: 1.2 },
};
// Labels that are nearer than this would cover each other, or run over an edge. Pointing at a bar shows all of its marks.
const LABEL_PIXELS = 150;
const LABEL_LENGTH = 20;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const cut = (text) => (text.length > LABEL_LENGTH ? `${text.slice(0, LABEL_LENGTH - 1)}…` : text);

export class Chart {
  #canvas = h("div", { className: "canvas" });
  #picture = h("div", { id: "chart", role: "img", ariaLabel: "No bars yet" });
  #figures = h("p", { className: "figures" });
  #pointed = h("p", { className: "pointed" });
  #chart;
  #series;
  #markers;
  #bars = [];
  #marks = [];
  #marksAt = new Map();
  #pointedTime;
  #moved = false;

  constructor(parent, signal) {
    const legend = Object.entries(KINDS).map(([kind, { sign, label }]) => h("span", {}, h("span", { className: `mark ${kind}` }, sign), ` ${label}`));
    const credit = h("a", { href: "https://www.tradingview.com/", rel: "noreferrer", target: "_blank" }, "TradingView Lightweight Charts™ © TradingView, Inc.");
    this.#canvas.ariaHidden = true;
    this.#picture.append(this.#canvas);
    parent.append(h("div", { className: "readout" }, this.#figures, this.#pointed), this.#picture, h("p", { className: "legend" }, legend, h("span", {}, "Times in UTC"), credit));
    this.#chart = createChart(this.#canvas, {
      autoSize: true,
      // The logo needs an inline style, which the page's policy forbids. The legend has the credit.
      layout: { attributionLogo: false, background: { color: "transparent" } },
      localization: { locale: "en", priceFormatter: price },
      timeScale: { rightOffset: 3, maxBarSpacing: 40 },
      handleScroll: { vertTouchDrag: false },
    });
    const add = (kind, options) => this.#chart.addSeries(kind, options);
    const volume = add(HistogramSeries, { priceScaleId: "", lastValueVisible: false, priceLineVisible: false });
    volume.priceScale().applyOptions({ scaleMargins: { top: 0.85, bottom: 0 } });
    this.#series = { volume, candles: add(CandlestickSeries, { borderVisible: false }), line: add(AreaSeries, { lineWidth: 2 }) };
    this.#series.line.priceScale().applyOptions({ scaleMargins: { top: 0.08, bottom: 0.18 } });
    this.#markers = { candles: createSeriesMarkers(this.#series.candles), line: createSeriesMarkers(this.#series.line) };
    this.#chart.subscribeCrosshairMove(({ time }) => this.#describe((this.#pointedTime = time)));
    for (const gesture of ["wheel", "pointerdown"]) this.#canvas.addEventListener(gesture, () => (this.#moved = true), { passive: true });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.show(this.#bars, this.#marks), { signal });
    signal.addEventListener("abort", () => this.#chart.remove());
  }

  show(bars, marks) {
    // The library needs rising times, and a browser reads them only to the millisecond.
    this.#bars = bars = bars.filter((bar, place) => place === bars.length - 1 || seconds(bar.time) < seconds(bars[place + 1].time));
    this.#marks = marks;
    this.#paint();
    const { candles, line, volume } = this.#series;
    const whole = bars.length > 0 && bars.every((bar) => [bar.open, bar.high, bar.low].every((each) => each !== null));
    const timed = bars.map((bar) => ({ ...bar, time: seconds(bar.time) }));
    candles.setData(whole ? timed.map(({ time, open, high, low, close }) => ({ time, open, high, low, close })) : []);
    line.setData(whole ? [] : timed.map(({ time, close }) => ({ time, value: close })));
    volume.setData(timed.filter((bar) => bar.volume !== null).map(({ time, volume: value }) => ({ time, value })));
    const markers = this.#place(timed, marks);
    this.#markers.candles.setMarkers(whole ? markers : []);
    this.#markers.line.setMarkers(whole ? [] : markers);
    const step = 10 ** Math.max(-12, Math.min(-2, Math.floor(Math.log10(Math.abs(bars.at(-1)?.close) || 1)) - 4));
    for (const series of [candles, line]) series.applyOptions({ priceFormat: { type: "price", minMove: +step.toPrecision(1) } });
    this.#chart.timeScale().applyOptions({ timeVisible: timed.some((bar) => bar.time % 86400), secondsVisible: timed.some((bar) => bar.time % 60) });
    if (!this.#moved) this.#chart.timeScale().fitContent();
    const span = bars.length ? `, from ${price(bars[0].close)} to ${price(bars.at(-1).close)}` : "";
    this.#picture.ariaLabel = `${counted(bars.length, "bar")}${span}, with ${counted(markers.length, "mark")}`;
    this.#describe(this.#pointedTime);
  }

  // A mark stands on the last bar that had opened by its time.
  #place(bars, marks) {
    this.#marksAt = Map.groupBy(marks, (mark) => bars.findLast((bar) => bar.time <= seconds(mark.time))?.time);
    const apart = (bars.length * LABEL_PIXELS) / this.#canvas.clientWidth;
    const [markers, labelledAt] = [[], {}];
    for (let place = bars.length - 1; place >= 0; place--) {
      const { time } = bars[place];
      for (const [kind, same] of Map.groupBy(this.#marksAt.get(time) ?? [], (mark) => mark.kind)) {
        const inside = Math.min(place, bars.length - 1 - place) >= apart / 2;
        const labelled = kind !== "headline" && inside && (labelledAt[kind] ?? Infinity) - place >= apart;
        if (labelled) labelledAt[kind] = place;
        markers.push({ time, text: labelled ? cut(same.at(-1).short) : "", color: colour(kind), ...SHAPES[kind] });
      }
    }
    return markers.reverse();
  }

  #describe(time) {
    const bar = this.#bars.find((each) => seconds(each.time) === time) ?? this.#bars.at(-1);
    if (!bar) return write(this.#figures, "No bars yet.");
    const prices = ["open", "high", "low", "close"].filter((name) => bar[name] !== null).map((name) => `${name[0].toUpperCase()}\u00a0${price(bar[name])}`);
    write(this.#figures, [moment(bar.time), ...prices, bar.volume !== null && `Vol\u00a0${figure(bar.volume)}`].filter(Boolean).join("   "));
    const texts = (this.#marksAt.get(seconds(bar.time)) ?? []).map((mark) => `${KINDS[mark.kind].sign} ${mark.short ?? mark.text}`);
    write(this.#pointed, texts.join("   "));
  }

  #paint() {
    const [up, down, accent, lines] = ["up", "down", "accent", "line"].map(colour);
    this.#chart.applyOptions({
      layout: { textColor: colour("quiet"), fontFamily: getComputedStyle(document.body).fontFamily },
      grid: { vertLines: { color: colour("raised") }, horzLines: { color: colour("raised") } },
      rightPriceScale: { borderColor: lines },
      timeScale: { borderColor: lines },
    });
    this.#series.candles.applyOptions({ upColor: up, wickUpColor: up, downColor: down, wickDownColor: down });
    this.#series.line.applyOptions({ lineColor: accent, topColor: `${accent}40`, bottomColor: `${accent}00` });
    this.#series.volume.applyOptions({ color: lines });
  }
}
