// Figures as people read them.

// Three figures, or fewer where the rest are zeros and `terse` is set.
function scaled(value, base, units, terse) {
  let power = 0;
  while (value >= base && power < units.length - 1) {
    value /= base;
    power += 1;
  }
  const decimals = power === 0 ? 0 : (value < 9.995) + (value < 99.95);
  const digits = value.toFixed(decimals);
  return (terse ? Number(digits) : digits) + units[power];
}

const BYTE_UNITS = [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"];
const bytes = (value) => scaled(value, 1024, BYTE_UNITS, false);
const roundBytes = (value) => scaled(value, 1024, BYTE_UNITS, true);
const roundCount = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"], true);
const count = (value) => value.toLocaleString("en-US");
const seconds = (micros) => scaled(micros, 1000, [" µs", " ms", " s"], true);
const percent = (share) => `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;

