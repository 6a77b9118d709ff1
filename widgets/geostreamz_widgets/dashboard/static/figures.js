// Numbers as a person reads them at a glance.
export const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
export const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const UNITS = [[3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]];

export function duration(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds >= size * 0.995) ?? UNITS.at(-1);
  const count = seconds / size;
  return `${count < 9.95 ? count.toFixed(1) : whole.format(count)} ${unit}`;
}
