// A card with the latest values of some series, and their plot over the last minute.
import { element, svgElement } from "./dom.js";

export const WINDOW_SECONDS = 60;

// The least of 1, 2, 5, 10, 20 and so on, at any power of ten, that is no less than `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((digit) => digit * power >= value) * power;
}

// Points are {x, y} with x in seconds before now, and y from 0 at the top to 1.
const line = (points) => `M${points.map(({ x, y }) => `${x},${y}`).join("L")}`;
const area = (points) => `${line(points)}V1H${points[0].x}Z`;
const dots = (points) => points.map(({ x, y }) => `M${x},${y}h0`).join("");

export class Plot {
  #options;
  #samples = [];
  #pointedAt = null; // Seconds before now, negative.
  #series;
  #top = element("span", "top");
  #cursor = svgElement("path", { class: "cursor" });

  // Each of `series` is {key, unit}: a field of the samples, and the words after its value. `sparse` ones may be
  // null, and are drawn as dots. The axis goes at least up to `least`.
  constructor(options) {
    this.#options = options;
    const svg = svgElement("svg", {
      viewBox: `${-WINDOW_SECONDS} 0 ${WINDOW_SECONDS} 1`,
      preserveAspectRatio: "none",
      "aria-hidden": true,
    });
    const readout = element("p", "readout");
    this.#series = options.series.map(({ key, unit }) => {
      const value = element("b", "", "–");
      readout.append(element("span", key, value, ` ${unit}`));
      const fill = svgElement("path", { class: `area ${key}` });
      const stroke = svgElement("path", { class: `${options.sparse ? "dots" : "line"} ${key}` });
      svg.append(fill, stroke);
      return { key, value, fill, stroke };
    });
    svg.append(this.#cursor);
    svg.addEventListener("pointermove", (event) => {
      const { right, width } = svg.getBoundingClientRect();
      this.#pointAt(((event.clientX - right) / width) * WINDOW_SECONDS);
    });
    svg.addEventListener("pointerleave", () => this.#pointAt(null));
    const axis = element("p", "axis", element("span", "", `${WINDOW_SECONDS} s ago`), element("span", "", "now"));
    const caption = element("figcaption", "", element("h2", "", options.title), readout);
    this.node = element("figure", "plot card", caption, element("div", "frame", svg, this.#top), axis);
  }

  // `samples` have a `time`, in seconds, and come oldest first.
  draw(samples) {
    const { format, least, sparse } = this.#options;
    this.#samples = samples.map((sample) => ({ ...sample, x: sample.time - samples.at(-1).time }));
    const top = roundUp(Math.max(least, ...this.#series.flatMap(({ key }) => samples.map((sample) => sample[key]))));
    this.#top.textContent = format(top);
    for (const { key, fill, stroke } of this.#series) {
      const points = this.#known(key).map((sample) => ({ x: sample.x, y: 1 - sample[key] / top }));
      const joined = !sparse && points.length > 0;
      stroke.setAttribute("d", joined ? line(points) : dots(points));
      fill.setAttribute("d", joined ? area(points) : "");
    }
    this.#pointAt(this.#pointedAt);
  }

  #known(key) {
    return this.#samples.filter((sample) => sample[key] !== null);
  }

  #pointAt(x) {
    this.#pointedAt = x;
    const distance = (sample) => Math.abs(sample.x - (x ?? 0));
    for (const { key, value } of this.#series) {
      const [nearest] = this.#known(key).sort((a, b) => distance(a) - distance(b));
      value.textContent = nearest ? this.#options.format(nearest[key]) : "–";
      this.#cursor.setAttribute("d", nearest && x !== null ? `M${nearest.x},0V1` : "");
    }
  }
}
