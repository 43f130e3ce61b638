// The viewer's source on the live page: the routes of web/results.py. reports/page/viewer.js says what a source does.

let held = null; // the last run's {run, revision, results}

async function read(run, part, query) {
  const ask = () => fetch(`live/runs/${encodeURIComponent(run)}/${part}?${new URLSearchParams(query)}`);
  const response = await ask().catch(ask).catch(() => null); // one dropped request does not mean that the server is down
  const found = await response?.json().catch(() => null);
  if (!found || !response.ok) throw new Error(found?.error ?? "The server does not answer.");
  return found;
}

export const serverSource = {
  // The server sends only the rows that have changed since the revision that it is given.
  async results(run) {
    const before = held?.run === run ? held : null;
    const { revision, whole, rows, ...rest } = await read(run, "results", { since: before?.revision ?? "" });
    if (held?.run === run && held.revision === revision) return held.results;
    const merged = whole ? [] : [...before.results.rows];
    for (const row of rows) merged[row.number] = row;
    held = { run, revision, results: { ...rest, rows: merged } };
    return held.results;
  },
  conversation: (run, name) => read(run, "conversation", { name }),
  search: async (run, words) => new Set((await read(run, "search", { q: words.join(" ") })).numbers),
};
