export const whole = new Intl.NumberFormat("en").format;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

export const amount = (value) => (value < 10_000 ? whole(+value.toFixed(value < 10 ? 1 : 0)) : compact(value));

export const duration = (seconds) => (seconds < 1 ? `${amount(seconds * 1000)} ms` : `${amount(seconds)} s`);

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
