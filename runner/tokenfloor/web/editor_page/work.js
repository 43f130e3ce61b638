// The user's work: the profile's text, the edits that the server has yet to write into it, and what Undo goes back to.
// Every change is stored at once. A tab keeps its own copy, and a new tab starts from the latest.
const KEY = "tokenfloor.plan";
const UNDO_STEPS = 50;

function stored() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY));
  } catch {
    return null;
  }
}

export const work = { now: null, undo: [], redo: [], task: "", ...stored() };
let lastSource = null; // changes in a row from one input are one step for Undo
let isStored = true;

export function save() {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(KEY, JSON.stringify(work));
    isStored = true;
  } catch {
    isStored = false;
    if (work.undo.length > 1) {
      work.undo.splice(0, work.undo.length >> 1); // the storage may be full
      save();
    }
  }
}

addEventListener("beforeunload", (event) => isStored || !work.undo.length || event.preventDefault());

// `next` makes the new state. It also gets the state from before this input's run of changes.
// Returns whether this began a new step.
export function change(source, next) {
  const isNewStep = !source || source !== lastSource;
  if (isNewStep && work.now) work.undo = [...work.undo, work.now].slice(-UNDO_STEPS);
  Object.assign(work, { now: next(work.now, work.undo.at(-1)), redo: [] });
  lastSource = source;
  save();
  return isNewStep;
}

export function step(from, to) {
  work[to].push(work.now);
  work.now = work[from].pop();
  lastSource = null;
  save();
}
