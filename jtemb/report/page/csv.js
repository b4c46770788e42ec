// Writing and reading CSV, so that a user's text stays text in a spreadsheet.

import { make } from "jtemb/dom.js";

/** A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first. */
function cell(value) {
  const text = String(value ?? "");
  const risky = /^'*[=+\-@\t\r]/.test(text) && !/^[+-]\d+([.,]\d+)?(e[+-]?\d+)?$/i.test(text);
  return `"${risky ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

export function saveCsv(name, rows) {
  // The mark at the start tells a spreadsheet that this is UTF-8.
  const text = `\ufeff${rows.map((row) => row.map(cell).join(",")).join("\r\n")}\r\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function parseCsv(text) {
  const separator = text.match(/^(?:"[^"]*"|[^,;\t\n]*)([,;\t])/)?.[1] ?? ",";
  const field = new RegExp(
    `(?:"((?:[^"]|"")*)"|([^${separator}\r\n]*))(${separator}|\r?\n|$)`,
    "g",
  );
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(field)) {
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? plain).replace(/^'('*[=+\-@\t\r])/, "$1"));
    if (end !== separator) rows.push([]);
  }
  return rows.filter((row) => row.length > 1);
}
