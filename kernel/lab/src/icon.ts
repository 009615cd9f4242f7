import { LabIcon } from "@jupyterlab/ui-components";

/** Four steps in a diamond. */
export const pipelineIcon = new LabIcon({
  name: "kale-rs:pipeline",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3" stroke="#616161" stroke-width="1.5" fill-opacity="0"
      d="M12 4 4 12l8 8 8-8z"/>
    <g class="jp-icon3" fill="#616161">
      <circle cx="12" cy="3.5" r="3"/><circle cx="3.5" cy="12" r="3"/>
      <circle cx="20.5" cy="12" r="3"/><circle cx="12" cy="20.5" r="3"/>
    </g>
  </svg>`,
});
