// The map of the KV pages: a cell for each of the server's bins, and the totals.
import { byId, element } from "./dom.js";
import { amount, counted, whole } from "./format.js";

const USES = ["free", "cached", "in-use", "shared"]; // In the order of a bin's counts.
const LEAST_WEIGHT = 0.25; // So that one busy page among a thousand free ones still shows.

const map = byId("page-map");
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// A band for each use that the bin holds.
function background(bin) {
  const weights = bin.map((pages) => (pages > 0 ? Math.max(pages / sum(bin), LEAST_WEIGHT) : 0));
  const edge = (index) => `${(100 * sum(weights.slice(0, index))) / sum(weights)}%`;
  const bands = USES.map((use, index) => `var(--${use}) ${edge(index)} ${edge(index + 1)}`);
  return `linear-gradient(${bands.filter((_, index) => bin[index] > 0)})`;
}

function description(bin, firstPage) {
  const pages = sum(bin) === 1 ? `Page ${firstPage}` : `Pages ${firstPage} to ${firstPage + sum(bin) - 1}`;
  const uses = USES.flatMap((use, index) => (bin[index] > 0 ? `${whole(bin[index])} ${use.replace("-", " ")}` : []));
  return `${pages}: ${uses.join(", ")}`;
}

export function drawPageMap({ bins, pages_per_bin: pagesPerBin, page_tokens: pageTokens }) {
  if (map.childElementCount !== bins.length) {
    map.replaceChildren(...bins.map(() => element("i", "")));
    map.style.setProperty("--columns", Math.max(16, Math.ceil(Math.sqrt(3 * bins.length))));
  }
  [...map.children].forEach((cell, index) => {
    const title = description(bins[index], index * pagesPerBin);
    if (cell.title === title) return;
    cell.title = title;
    cell.style.background = background(bins[index]);
  });

  const totals = USES.map((_, index) => sum(bins.map((bin) => bin[index])));
  USES.forEach((use, index) => {
    byId("page-totals").querySelector(`[data-use=${use}] dd`).textContent = amount(totals[index]);
  });
  const scale = pagesPerBin > 1 ? `, ${whole(pagesPerBin)} to a cell` : "";
  byId("cache-size").textContent = `${counted(sum(totals), "page")} of ${pageTokens} tokens${scale}`;
}
