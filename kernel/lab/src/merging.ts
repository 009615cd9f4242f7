/** JupyterLab gives merged cells the tags of the active cell alone. This keeps the others too. */

import { Notification } from "@jupyterlab/apputils";
import type { ICellModel } from "@jupyterlab/cells";
import { NotebookActions } from "@jupyterlab/notebook";

import { internalsOf, undoably } from "./history";
import type { Session } from "./session";
import { redirectWaits } from "./steps";
import { type Role, roleOf, ROLES, setTags, stepOf, tagsOf, withoutRole } from "./tags";

interface Part {
  id: string;
  source: string;
  isCode: boolean;
  tags: string[];
  /** The tags that give the cell its role: its own, or those of the cell that it continues. */
  ruling: string[];
}

interface Merge {
  cell: ICellModel;
  parts: Part[];
  /** The other cells, as they were before the merge. */
  bystanders: Part[];
}

/** Returns a function that stops watching. */
export function watchMerges(session: Session): () => void {
  const { sharedModel } = session.model;
  const { ydoc, undoManager } = internalsOf(session.model);
  let before: { transaction: object; parts: Part[] } | undefined;
  const remember = (transaction: { origin: unknown }) => {
    // Typing, undo and another user's edits have other origins. An observer may nest a transaction.
    if (transaction.origin === sharedModel) {
      before ??= { transaction, parts: partsOf(session.cells) };
    }
  };
  const forget = (transaction: object) => {
    before = before?.transaction === transaction ? undefined : before;
  };
  const review = (_: unknown, { cellsChange }: { cellsChange?: unknown[] }) => {
    const merge = cellsChange && before && findMerge(before.parts, session.cells);
    if (merge) {
      undoManager.stopCapturing();
      // JupyterLab has not finished the merge yet.
      queueMicrotask(() => settle(session, merge));
    }
  };
  ydoc.on("beforeTransaction", remember);
  ydoc.on("afterTransaction", forget);
  sharedModel.changed.connect(review);
  return () => {
    ydoc.off("beforeTransaction", remember);
    ydoc.off("afterTransaction", forget);
    sharedModel.changed.disconnect(review);
  };
}

function partsOf(cells: ICellModel[]): Part[] {
  const hasSteps = cells.some((cell) => roleOf(tagsOf(cell)) === "step");
  let above: string[] = [];
  return cells.map((cell) => {
    const [tags, isCode] = [tagsOf(cell), cell.type === "code"];
    const role = roleOf(tags);
    if (hasSteps && isCode && role !== "untagged" && role !== "skip") {
      above = tags;
    }
    const ruling = role === "untagged" ? above : tags;
    return { id: cell.id, source: cell.sharedModel.getSource(), isCode, tags, ruling };
  });
}

/** A merge replaces any cells with one that holds their text and the tags of one of them. */
function findMerge(before: Part[], after: ICellModel[]): Merge | undefined {
  const old = new Map(before.map((part) => [part.id, part]));
  const isKept = (cell: ICellModel) => old.get(cell.id)?.source === cell.sharedModel.getSource();
  const kept = new Set(after.filter(isKept).map(({ id }) => id));
  const [cell, ...others] = after.filter(({ id }) => !kept.has(id));
  const parts = before.filter(({ id }) => !kept.has(id));
  if (!cell || others.length > 0 || parts.length < 2) {
    return undefined;
  }
  const joined = ["\n\n", "\n"].map((gap) => parts.map(({ source }) => source).join(gap));
  const hasTagsOfOne = parts.some(({ tags }) => tags.join() === tagsOf(cell).join());
  const isMerge = hasTagsOfOne && joined.includes(cell.sharedModel.getSource());
  return isMerge ? { cell, parts, bystanders: before.filter(({ id }) => kept.has(id)) } : undefined;
}

function kindOf({ ruling }: Part): Role {
  const role = roleOf(ruling);
  return role === "untagged" ? "step" : role === "functions" ? "imports" : role;
}

function isTagged({ tags }: Part): boolean {
  return roleOf(tags) !== "untagged";
}

function roleTagsIn(tags: string[]): string[] {
  return tags.filter((tag) => !withoutRole(tags).includes(tag));
}

function settle(session: Session, { cell, parts, bystanders }: Merge): void {
  const code = parts.filter((part) => part.isCode && (part.source.trim() || isTagged(part)));
  if (new Set(code.map(kindOf)).size > 1) {
    // One tag would turn a step's code into metrics, or run code that was skipped.
    NotebookActions.undo(session.panel.content);
    internalsOf(session.model).undoManager.clear(false, true);
    const types = [...new Set(code.map(({ ruling }) => ROLES[roleOf(ruling)]))].join(" and ");
    const message = `The cells were not merged: their types are ${types}. Give them one type first.`;
    Notification.warning(message, { autoClose: 10_000 });
    return;
  }
  const role = roleTagsIn(code.find(isTagged)?.tags ?? []);
  const name = stepOf(role);
  undoably(session.model, () => {
    setTags(cell, [...role, ...parts.flatMap(({ tags }) => withoutRole(tags))]);
    // An untagged cell between the merged cells may have lost the cell that it continued.
    const continuing = bystanders.filter(
      (it) => it.isCode && !isTagged(it) && it.ruling.length > 0,
    );
    let now = partsOf(session.cells);
    for (const { id, tags, ruling } of continuing) {
      const wanted = parts.some((part) => part.tags === ruling) ? role : roleTagsIn(ruling);
      const at = now.findIndex((part) => part.id === id);
      const [has, own] = [now[at]?.ruling ?? [], session.cells[at]];
      if (own && (roleOf(has) !== roleOf(wanted) || stepOf(has) !== stepOf(wanted))) {
        setTags(own, [...wanted, ...tags]);
        now = partsOf(session.cells);
      }
    }
    for (const from of new Set(code.map(({ ruling }) => stepOf(ruling)))) {
      if (name && from && from !== name) {
        redirectWaits(session.cells, cell, from, name);
      }
    }
  });
}
