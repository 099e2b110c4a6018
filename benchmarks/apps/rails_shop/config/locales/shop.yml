en: {thanks: "Thank you, %{name}", total: Total}
de: {thanks: "Danke, %{name}", total: Summe}
