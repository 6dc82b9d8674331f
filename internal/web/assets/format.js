// Figures and times as text.
export const number = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
export const cores = (milli) => number(milli / 1000);
export const share = ({ claimed, total }) => (total ? claimed / total : 0);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");

export function bytes(n) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, n)) / 10));
  return `${number(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function duration(milliseconds) {
  const units = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]];
  const [unit, size] = units.find(([, size]) => milliseconds >= size) ?? ["ms", 1];
  const amount = milliseconds / size;
  return `${number(amount < 10 ? amount : Math.round(amount))} ${unit}`;
}

export const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" }).format;

export function ago(time) {
  const past = Date.now() - Date.parse(time);
  return past < 5000 ? "just now" : `${duration(past).replace(/\.\d/, "")} ago`;
}
