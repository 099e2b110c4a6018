Rails.application.routes.draw { resources :orders, :products }
