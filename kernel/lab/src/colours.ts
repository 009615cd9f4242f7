/** The colours of steps, runs and curves, which the style sheet defines. */

export const COLOURS = 8;

export function colourClass(index: number): string {
  return `kale-colour-${index % COLOURS}`;
}

/** For runs and curves, the first of which must differ to colour-blind users too. */
export function lineColourClass(index: number): string {
  return colourClass([0, 2, 1, 3, 4, 6, 7, 5][index % COLOURS] ?? 0);
}
