// Numbers and times as text. An unknown figure is null.

const orDash = (write) => (value) => (Number.isFinite(value) ? write(value) : "–");
const numeral = (options) => orDash(new Intl.NumberFormat("en-US", options).format);
const isoTime = (seconds) => new Date(seconds * 1000).toISOString();

function inUnits(units) {
  return orDash((value) => {
    const [size, name] = units.findLast(([size]) => Math.abs(value) >= 2 * size) ?? units[0];
    return `${format.short(value / size)} ${name}`;
  });
}

const format = {
  count: numeral({ maximumFractionDigits: 0 }),
  short: numeral({ notation: "compact", maximumSignificantDigits: 3 }),
  precise: numeral({ maximumSignificantDigits: 4 }),
  loss: numeral({ minimumSignificantDigits: 4, maximumSignificantDigits: 4 }),
  fixed: numeral({ minimumFractionDigits: 3, maximumFractionDigits: 3 }),
  difference: numeral({ maximumSignificantDigits: 2, signDisplay: "exceptZero" }),
  percent: numeral({ style: "percent", maximumSignificantDigits: 3 }),
  share: numeral({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 }),
  rate: numeral({ style: "percent", minimumFractionDigits: 2, maximumFractionDigits: 2 }),
  duration: inUnits([[1, "s"], [60, "min"], [3600, "h"], [86400, "days"]]),
  bytes: inUnits([[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]),
  clock: (seconds) => isoTime(seconds).slice(11, 19),
  moment: (seconds) => isoTime(seconds).slice(0, 19).replace("T", " "),
  clipped: (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text),
};
