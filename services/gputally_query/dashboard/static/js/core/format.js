// Numbers, times and names as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const dated = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
const timed = new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit", second: "2-digit" });

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const TIME_ZONE = timed.resolvedOptions().timeZone;

export const number = (value) => whole.format(value);
export const decimal = (value) => (Math.abs(value) >= 100 ? whole : tenths).format(value);
export const hours = (amount) => (amount < 10 ? decimal(amount) : number(amount));
export const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const words = (code) =>
  code.replaceAll("_", " ").replace(/\b(gpu|cpu|dra|mig|xid)(?=s?\b)/g, (letters) => letters.toUpperCase());
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const dateTime = (time) => dated.format(new Date(time));
export const timeOfDay = (time) => timed.format(new Date(time));
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

/** Never rounds "nearly none" to none, nor "nearly all" to all. */
export function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  if (share < 0.999999 && share >= 0.995) return ">99%";
  return `${Math.round(share * 100)}%`;
}

export function duration(milliseconds) {
  const span = Math.max(0, milliseconds);
  if (span < 100_000) return `${Math.floor(span / 1000)} s`;
  if (span < 100 * MINUTE) return `${Math.round(span / MINUTE)} min`;
  if (span < 2 * DAY) return `${Math.round(span / HOUR)} h`;
  return `${Math.round(span / DAY)} days`;
}

export function bytes(count) {
  const [size, unit] = Math.abs(count) >= 2 ** 30 ? [2 ** 30, "GiB"] : [2 ** 20, "MiB"];
  return `${decimal(count / size)} ${unit}`;
}

export const cores = (milli) => (Math.abs(milli) < 1000 && milli ? `${milli}m CPU` : `${decimal(milli / 1000)} CPU`);

export function list(names, most = 3) {
  if (names.length > most) return `${names.slice(0, most).join(", ")} and ${names.length - most} more`;
  return names.length > 1 ? `${names.slice(0, -1).join(", ")} and ${names.at(-1)}` : (names[0] ?? "");
}
