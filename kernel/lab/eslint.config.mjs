import hooks from "eslint-plugin-react-hooks";
import typescript from "typescript-eslint";

export default [
  ...typescript.configs.recommendedTypeChecked,
  {
    plugins: { hooks },
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      eqeqeq: "error",
      // Lumino's signals take a method and its object apart.
      "@typescript-eslint/unbound-method": "off",
      "hooks/rules-of-hooks": "error",
      "hooks/exhaustive-deps": "error",
      // Notebook text and logs must stay text.
      "no-restricted-properties": ["error", { property: "innerHTML" }],
      "no-restricted-syntax": ["error", "JSXAttribute[name.name='dangerouslySetInnerHTML']"],
    },
  },
];
