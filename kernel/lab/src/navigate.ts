import type { Cell } from "@jupyterlab/cells";
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { DockPanel } from "@lumino/widgets";

const [STILL_FRAMES, MOST_FRAMES] = [10, 90];

/** A position in a cell. Line and column count from 1, and the column counts characters. */
export interface Position {
  line: number | null;
  column: number | null;
}

/** The offset of a position in `source`, in the UTF-16 units that editors count. */
export function offsetOf(source: string, { line, column }: Position): number {
  const lines = source.split("\n");
  const index = Math.min((line ?? 1) - 1, lines.length - 1);
  const before = lines.slice(0, index).reduce((sum, text) => sum + text.length + 1, 0);
  return before + [...(lines[index] ?? "")].slice(0, (column ?? 1) - 1).join("").length;
}

/** Scrolls to a cell and focuses it. If `position` has a line, the cursor moves there. */
export async function goTo(panel: NotebookPanel, id: string, position?: Position): Promise<void> {
  const notebook = panel.content;
  const index = notebook.widgets.findIndex((cell) => cell.model.id === id);
  const cell: Cell | undefined = notebook.widgets[index];
  if (!cell) {
    return;
  }
  if (!panel.isVisible) {
    const dock = panel.parent;
    if (dock instanceof DockPanel) {
      dock.selectWidget(panel);
    }
  }
  if (cell.isHidden) {
    NotebookActions.expandParent(cell, notebook);
  }
  notebook.deselectAll();
  notebook.activeCellIndex = index;
  notebook.mode = "command";
  await notebook.scrollToItem(index, "smart").catch(() => undefined);
  await cell.ready;
  cell.node.focus({ preventScroll: true });
  if (position?.line && cell.editor) {
    cell.inputHidden = false;
    const place = cell.editor.getPositionAt(offsetOf(cell.model.sharedModel.getSource(), position));
    notebook.mode = "edit";
    cell.editor.focus();
    cell.editor.setCursorPosition(place ?? { line: 0, column: 0 });
    // A tall cell may not fit, and its editor has already scrolled to the cursor.
    if (cell.node.offsetHeight > notebook.node.offsetHeight) {
      return;
    }
  }
  await keepInSight(cell.node);
}

/** Scrolls until the layout settles: cells resize as they come into view, which moves others. */
async function keepInSight(element: Element): Promise<void> {
  for (let [frame, still] = [0, 0]; frame < MOST_FRAMES && still < STILL_FRAMES; frame++) {
    element.scrollIntoView({ block: "nearest" });
    const { top } = element.getBoundingClientRect();
    await new Promise(requestAnimationFrame);
    still = element.getBoundingClientRect().top === top ? still + 1 : 0;
  }
}
